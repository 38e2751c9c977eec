"""Connections to Pub/Sub that come back quickly enough to keep a lease."""

from typing import Any

import grpc
from google.auth.exceptions import GoogleAuthError
from google.oauth2 import service_account
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

from watchdog_sidecar.adapters.pubsub.errors import Refused

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # the default is 4 MB, and a message may have 10
    ("grpc.max_metadata_size", 4 << 20),  # a refused ack lists its ids there
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.max_reconnect_backoff_ms", 1_000),  # the default, two minutes, outlasts the leases
]


def to_emulator(address: str) -> Any:
    return grpc.insecure_channel(address, _OPTIONS)


def to_google(endpoint: str, key_file: str | None) -> Any:
    """With a service account's key, or else the default credentials."""
    try:
        key = service_account.Credentials.from_service_account_file(key_file) if key_file else None  # type: ignore[no-untyped-call]
    except (OSError, ValueError, AttributeError) as error:
        raise Refused(f"{key_file} is not a service account's key file: {error}") from None
    try:
        return SubscriberGrpcTransport.create_channel(endpoint, credentials=key, options=_OPTIONS)
    except GoogleAuthError as error:
        raise Refused(f"no credentials; give -credentials FILE. {error}") from None


def like_that_of(subscriber: Any) -> Any:
    """A new channel with a SubscriberClient's endpoint and credentials, since its own channel's options are fixed.

    The library has no public way to read those. If they are missing, as when the app made the channel itself, the
    client's own channel is used.
    """
    transport = subscriber.transport
    if not (credentials := getattr(transport, "_credentials", None)):
        return transport.grpc_channel
    return SubscriberGrpcTransport.create_channel(
        transport._host,
        credentials=credentials,
        ssl_credentials=getattr(transport, "_ssl_channel_credentials", None),
        quota_project_id=getattr(getattr(subscriber, "_client_options", None), "quota_project_id", None),
        options=_OPTIONS,
    )
