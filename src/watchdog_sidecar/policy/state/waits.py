"""Why offenders are not stopped yet. A wait that lasts, or needs somebody's help, is a hold, and is logged."""

from typing import NamedTuple

from watchdog_sidecar.messages.events import Event, Held
from watchdog_sidecar.policy.state.step import Step

# A wait for something that has no end of its own, such as a permission, is looked at again after this long.
LOOKED_AT_EVERY = 10.0
_HOLD_LINGERS = 0.5  # a recycle out of turn hides a hold for a moment; without this it would be logged again


class Wait(NamedTuple):
    cause: str  # one of events.HOLD_CAUSES, or "reading", "spare", "spread", "trial", "trim" or "turn"
    why: str
    until: float  # when the wait ends, or is looked at again
    is_hold: bool = False


class Waits:
    def __init__(self, pool: str) -> None:
        self.holds: dict[str, str] = {}  # cause -> message
        self.of_member: dict[int, Wait] = {}
        self._pool = pool
        self._lifted_at: dict[str, float] = {}

    def update(self, of_member: dict[int, Wait], of_pool: dict[str, str], step: Step) -> None:
        self.of_member = of_member
        step.wake(self._pool, min((wait.until for wait in of_member.values()), default=None))
        found = {wait.cause: wait.why for wait in of_member.values() if wait.is_hold} | of_pool
        if not found and not self.holds:
            return
        for cause in found.keys() - self.holds.keys():
            told = cause in ("permission", "stuck")  # these were already logged as problems
            step.events.append(Held(self._pool, "" if told else f"holding recycles: {found[cause]}", cause))
        self._lifted_at = {cause: self._lifted_at.get(cause, step.now) for cause in self.holds.keys() - found.keys()}
        for cause, lifted_at in self._lifted_at.items():
            if step.passed(self._pool, lifted_at + _HOLD_LINGERS):
                step.events.append(Event(self._pool, f"the hold is over ({cause})"))
            else:
                found[cause] = self.holds[cause]
        self.holds = found
