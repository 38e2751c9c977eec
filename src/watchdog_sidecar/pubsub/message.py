"""A delivered message, and how a command sees it."""

import json
import re
from dataclasses import dataclass, field
from datetime import datetime

ATTRIBUTE_PREFIX = b"PUBSUB_ATTR_"
_NOT_IN_A_NAME = re.compile(rb"\W")


@dataclass(eq=False, slots=True)
class Message:
    id: str
    ack_id: str
    published: datetime
    data: bytes = b""
    attributes: dict[str, str] = field(default_factory=dict)
    ordering_key: str = ""
    attempt: int = 0  # Pub/Sub counts only under a dead-letter policy

    def environment(self) -> dict[bytes, bytes]:
        attributes = json.dumps(self.attributes, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        variables = {
            b"PUBSUB_MESSAGE_ID": self.id,
            b"PUBSUB_DELIVERY_ATTEMPT": str(self.attempt),
            b"PUBSUB_PUBLISH_TIME": self.published.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            b"PUBSUB_ORDERING_KEY": self.ordering_key,
            b"PUBSUB_ATTRIBUTES": attributes,
        }
        for key in sorted(self.attributes):
            name, replaced = _NOT_IN_A_NAME.subn(b"_", key.encode())
            # `a-b` must not pass for `a_b` when the message has both.
            if not replaced or name.decode() not in self.attributes:
                variables[ATTRIBUTE_PREFIX + name] = self.attributes[key]
        return {name: value.encode() for name, value in variables.items() if "\0" not in value}
