"""How a call to Pub/Sub fails, as a whole or for one message."""

from typing import Any

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status  # type: ignore[import-untyped]

_REFUSALS = {
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
}


class PubSubError(Exception):
    """A call failed, and may work later. `reason` is Pub/Sub's word for why, such as UNAVAILABLE."""

    def __init__(self, text: str, reason: str = "") -> None:
        super().__init__(f"{text} ({reason})" if reason else text)
        self.reason = reason


class Refused(PubSubError):
    """A call failed, and will again until someone changes something."""


class LeaseLost(Refused):
    """Under exactly-once delivery: this ack id will never be taken again."""


def call_error(error: Any) -> PubSubError:
    kind = Refused if error.code() in _REFUSALS else PubSubError
    return kind(error.details(), error.code().name)


def errors_by_ack_id(error: Any, ack_ids: list[str]) -> dict[str, PubSubError]:
    """Under exactly-once delivery, a failed call carries a verdict for each ack id that was at fault."""
    details = _details(error)
    verdicts = {ack_id: _verdict_error(details[ack_id]) for ack_id in ack_ids if ack_id in details}
    # Only a call that succeeds proves that the other ids were taken, and sending them again does no harm.
    whole = PubSubError("another message of the call failed") if verdicts else call_error(error)
    return {ack_id: verdicts.get(ack_id, whole) for ack_id in ack_ids}


def _verdict_error(verdict: str) -> PubSubError:
    if verdict.startswith("TRANSIENT_"):
        return PubSubError("not taken yet", verdict)
    return LeaseLost("the lease has ended", verdict.removeprefix("PERMANENT_FAILURE_"))


def _details(error: Any) -> dict[str, str]:
    try:
        status = rpc_status.from_call(error)
    except ValueError:  # the details contradict the status, as when a proxy has rewritten it
        return {}
    info = ErrorInfo()
    for detail in status.details if status else ():
        if detail.Unpack(info):
            return dict(info.metadata)
    return {}
