"""The state of a master's spares, from the first TTIN until its worker count is back. Written by `spares`."""

from dataclasses import dataclass, field
from enum import Enum
from math import inf

from watchdog_sidecar.messages.readings import SurgeNote


class Phase(Enum):
    ASKED = "asked"  # the master was asked for a spare, which is not ready yet
    SERVING = "serving"  # the master has done all that it was asked
    RETIRING = "retiring"  # the master was asked for one worker fewer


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
    asked_at: float  # when the last signal was sent
    count: int = -1  # how many workers the master has
    steady_since: float = 0.0  # since when that count has held, with every worker serving
    booting: set[int] = field(default_factory=set)  # the spares that are not ready yet
    failed_boots: int = 0
    restored: bool = False
    kept_until: float = -inf  # no spare is retired before this time

    def on(self, change: Change) -> None:
        self.phase = PHASES[self.phase][change]
