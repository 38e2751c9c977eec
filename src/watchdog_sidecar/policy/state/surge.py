"""What a master has been asked for, from the first spare until its worker count is back. Written by `spares`."""

from dataclasses import dataclass, field
from enum import Enum
from math import inf

from watchdog_sidecar.messages.readings import SurgeNote


class Phase(Enum):
    ASKED = "asked"  # for a spare, which is not ready yet
    SERVING = "serving"  # no answer of the master's is awaited
    RETIRING = "retiring"  # it has been asked for one worker fewer


class Change(Enum):
    TTIN_SENT = "TTIN is sent"
    TTOU_SENT = "TTOU is sent"
    DONE = "the master has done that"


PHASES: dict[Phase, dict[Change, Phase]] = {
    Phase.ASKED: {Change.DONE: Phase.SERVING, Change.TTOU_SENT: Phase.RETIRING},
    Phase.SERVING: {Change.TTIN_SENT: Phase.ASKED, Change.TTOU_SENT: Phase.RETIRING},
    Phase.RETIRING: {Change.DONE: Phase.SERVING, Change.TTIN_SENT: Phase.ASKED},
}


@dataclass
class Surge:
    note: SurgeNote
    phase: Phase
    asked_at: float  # of the last signal
    count: int = -1  # of the master's workers...
    steady_since: float = 0.0  # ...which have all been serving since then
    booting: set[int] = field(default_factory=set)  # the spares that are not ready yet
    failed_boots: int = 0
    restored: bool = False
    kept_until: float = -inf  # no spare is given back sooner

    def on(self, change: Change) -> None:
        self.phase = PHASES[self.phase][change]
