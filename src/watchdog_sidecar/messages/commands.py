"""What an operator can ask of a running watchdog (docs/incident.md)."""

from dataclasses import dataclass, field
from typing import Any


class Refused(Exception):
    """The command was not carried out. Its text is for the operator."""


@dataclass(frozen=True)
class Recycle:
    target: str  # a pool's name, else a worker's pid
    now: bool = False  # do not wait for its jobs, nor for its turn


@dataclass(frozen=True)
class Pause:
    pool: str | None  # None for every pool
    seconds: float
    hard_limits_too: bool


@dataclass(frozen=True)
class Resume:
    pool: str | None


@dataclass(frozen=True)
class Progress:
    """Asks which of these workers are still to be recycled or replaced."""

    pids: list[int]
    pool: str | None = None  # once `pids` is empty, ask whether this pool's workers are ready
    waited: float = 0.0  # seconds spent so far waiting for them to get ready


@dataclass(frozen=True)
class Why:
    pid: int
    is_repeat: bool = False  # a poll for the answer to an earlier request


Command = Recycle | Pause | Resume | Progress | Why


@dataclass(frozen=True)
class Answer:
    lines: list[str] = field(default_factory=list)
    pids: list[int] = field(default_factory=list)  # the workers for which the command is still under way
    failed: bool = False  # the command cannot finish without an operator's help; `lines` says why
    pool: str | None = None  # the pool whose workers still have to get ready; None once they are


def parse_command(name: str, fields: dict[str, Any]) -> Command:
    """Each field gets its type here, so that no client can raise an error in the loop."""
    pool = None if fields.get("pool") is None else str(fields["pool"])
    if name == "Recycle":
        return Recycle(str(fields["target"])[:200], bool(fields.get("now")))
    if name == "Pause":
        return Pause(pool, float(fields["seconds"]), bool(fields["hard_limits_too"]))
    if name == "Resume":
        return Resume(pool)
    if name == "Progress":
        return Progress(list(map(int, fields["pids"])), pool, float(fields.get("waited", 0)))
    if name == "Why":
        return Why(int(fields["pid"]), bool(fields.get("is_repeat")))
    raise LookupError(name)
