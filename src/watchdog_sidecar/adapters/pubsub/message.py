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
    attempt: int = 0  # Pub/Sub counts attempts only under a dead-letter policy
    attempts_limited: bool = False  # a dead-letter policy applies, so a release uses up an attempt too
    lease_lost: bool = False
