"""What adapters answer (docs/counter-file.md#questions). `records.read` checks each answer against these."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from watchdog_sidecar.protocol import is_library
from watchdog_sidecar.units import show_size

_LONGEST_NAME = 200
# A script's top-level frame does not count as app code, since every stack ends in the server's own script.
_OF_A_SCRIPT = "<module>", "<main>", "<top (required)>"


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        file = self.file.rpartition("-packages/")[2].rpartition("/gems/")[2]
        return f"{self.function[:_LONGEST_NAME]} ({file[-_LONGEST_NAME:]}:{self.line})"


@dataclass(frozen=True)
class Stack:
    frames: tuple[Frame, ...]  # the innermost first
    job: str | None = None  # None for a thread or a task that is not known to run a job
    seconds: float = 0.0  # how long that job has run

    @property
    def is_in_the_app(self) -> bool:
        return any(not is_library(frame.file) and frame.function not in _OF_A_SCRIPT for frame in self.frames)


@dataclass(frozen=True)
class MakeUp:
    """What a heap consists of, in bytes."""

    heap: int
    objects: int = 0  # the language's own objects
    buffers: int = 0  # in use from malloc: long strings, the insides of collections, and what native code takes
    free: int = 0  # freed by the program, but kept by an allocator

    @property
    def in_use(self) -> int:
        return self.objects + self.buffers

    @property
    def other(self) -> int:
        """Mostly what native code has mapped by itself."""
        return max(self.heap - self.in_use - self.free, 0)


@dataclass(frozen=True)
class Holder:
    name: str
    size: int
    entries: int | None = None

    def __str__(self) -> str:
        entries = "" if not self.entries else " in 1 entry" if self.entries == 1 else f" in {self.entries:,} entries"
        return f"{self.name[:_LONGEST_NAME]} holds {show_size(self.size)}{entries}"


@dataclass(frozen=True)
class Reply:
    to: str  # the question
    seconds: float = 0.0  # how long the answer took
    freed: int = 0  # bytes freed by a trim
    stacks: list[Stack] = field(default_factory=list)
    memory: MakeUp | None = None
    fresh: MakeUp | None = None  # the heap when the worker got ready
    walk: Literal["whole", "cut", ""] = ""  # the heap walk finished, ran out of time, or was not made
    holders: list[Holder] = field(default_factory=list)  # the largest first


Cause = Literal["leak", "large_job", "freed", "native", "children", "unknown"]


@dataclass(frozen=True)
class Diagnosis:
    """Why a worker grew. The docs call it the verdict."""

    cause: Cause
    words: str
