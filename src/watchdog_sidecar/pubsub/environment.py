"""What a command learns of its message, besides the data on stdin."""

import json
import os
import re

from watchdog_sidecar.adapters.pubsub.message import Message

_ATTRIBUTE_PREFIX = b"PUBSUB_ATTR_"
_NOT_IN_A_NAME = re.compile(rb"\W")
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def common_variables(subscription: str) -> dict[bytes, bytes]:
    """The variables that every task gets. Inherited ones that look like a message's attributes are left out."""
    inherited = {name: value for name, value in os.environb.items() if not name.startswith(_ATTRIBUTE_PREFIX)}
    return inherited | {b"PUBSUB_SUBSCRIPTION": os.fsencode(subscription)}


def message_variables(message: Message) -> dict[bytes, bytes]:
    variables = {
        b"PUBSUB_MESSAGE_ID": message.id,
        b"PUBSUB_DELIVERY_ATTEMPT": str(message.attempt),
        b"PUBSUB_PUBLISH_TIME": message.published.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        b"PUBSUB_ORDERING_KEY": message.ordering_key,
        b"PUBSUB_ATTRIBUTES": _to_json(message.attributes),
    }
    for key, value in sorted(message.attributes.items()):
        name, replaced = _NOT_IN_A_NAME.subn(b"_", key.encode())
        # `a-b` must not pass for `a_b` when the message has both.
        if not replaced or name.decode() not in message.attributes:
            variables[_ATTRIBUTE_PREFIX + name] = value
    return {name: value.encode() for name, value in variables.items() if "\0" not in value}
