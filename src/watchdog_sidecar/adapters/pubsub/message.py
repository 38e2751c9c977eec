from dataclasses import dataclass, field
from datetime import datetime


@dataclass(eq=False, slots=True)
class Message:
    id: str
    ack_id: str
    published: datetime
    data: bytes = b""
    attributes: dict[str, str] = field(default_factory=dict)
    ordering_key: str = ""
    attempt: int = 0  # Pub/Sub counts only under a dead-letter policy
    attempts_limited: bool = False  # by such a policy, for which a release is an attempt too
    lease_lost: bool = False
