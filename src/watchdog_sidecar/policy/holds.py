"""The lasting reasons why a pool's offenders are not stopped. Each is logged as it begins and ends."""

from watchdog_sidecar.messages.events import Event, Held
from watchdog_sidecar.policy.step import Step

_LINGERS = 0.5  # a recycle out of turn hides a hold for a moment, which must not log it anew


class Holds:
    def __init__(self, pool: str) -> None:
        self.active: dict[str, str] = {}  # cause -> message
        self.of_member: dict[int, str] = {}  # pid -> what it waits for, even if that is no hold yet
        self._pool = pool
        self._lifted_at: dict[str, float] = {}

    def update(self, found: dict[str, str], of_member: dict[int, str], step: Step) -> None:
        self.of_member = of_member
        if not found and not self.active:
            return
        for cause in found.keys() - self.active.keys():
            told = cause in ("permission", "stuck")  # as a problem, when it was found
            step.events.append(Held(self._pool, "" if told else f"holding recycles: {found[cause]}", cause))
        self._lifted_at = {cause: self._lifted_at.get(cause, step.now) for cause in self.active.keys() - found.keys()}
        for cause, lifted_at in self._lifted_at.items():
            if step.passed(self._pool, lifted_at + _LINGERS):
                step.events.append(Event(self._pool, f"the hold is over ({cause})"))
            else:
                found[cause] = self.active[cause]
        self.active = found
