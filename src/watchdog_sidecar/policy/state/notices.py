"""Keeps the log from repeating itself. No decision depends on what has been said."""

from watchdog_sidecar.messages.events import Event, Problem
from watchdog_sidecar.policy.state.step import Step


class Notices:
    def __init__(self, pool: str) -> None:
        self._pool = pool
        self._said: set[str] = set()
        self._said_of: dict[int, set[str]] = {}  # by pid
        self._times: dict[str, list[float]] = {}

    def once(self, step: Step, topic: str, event: Event, about: int | None = None) -> None:
        """Emit the event only once for each topic: once in the pool or, if `about` is a pid, once for that process."""
        if self._is_new(topic, about):
            step.events.append(event)

    def problem(self, step: Step, kind: str, message: str, about: int | None = None, topic: str = "") -> None:
        """Count a problem once for each process, but log it only once, since other workers will have it too."""
        topic = topic or kind
        if about is None or self._is_new(topic, about):
            step.events.append(Problem(self._pool, message if self._is_new(topic, None) else "", kind))

    def within_quota(self, step: Step, topic: str, lines: int, seconds: float) -> bool:
        """Whether one more line on this topic may be logged."""
        times = self._times.setdefault(topic, [])
        times[:] = [at for at in times if at > step.now - seconds]
        if allowed := len(times) < lines:
            times.append(step.now)
        return allowed

    def forget(self, pid: int) -> None:
        self._said_of.pop(pid, None)

    def _is_new(self, topic: str, about: int | None) -> bool:
        said = self._said if about is None else self._said_of.setdefault(about, set())
        is_new = topic not in said
        said.add(topic)
        return is_new
