"""`serve`, which runs a Pub/Sub subscriber's callback, reports its work and drains on TERM (docs/pubsub.md).

It takes messages from an `inbox`, as `watchdog pubsub` does. Neither of the two loops waits for the network: one thread
pulls (`puller`), and others send acks and renewals (`leases`).
"""

try:
    from watchdog_sidecar.adapters.pubsub.errors import PubSubError
    from watchdog_sidecar.adapters.pubsub.worker import serve
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Pub/Sub needs an extra: pip install 'watchdog-sidecar[pubsub]' ({error})", name=error.name
    ) from None

__all__ = ["PubSubError", "serve"]
