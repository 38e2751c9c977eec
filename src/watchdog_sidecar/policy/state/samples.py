"""The readings of one process, and the requests that are still open. A request ends in a value or a Failure."""

import re
from math import inf
from typing import Any, TypeVar

from watchdog_sidecar.messages.actions import Measure
from watchdog_sidecar.messages.readings import RSS, Failure, Figure, Process
from watchdog_sidecar.policy.state.step import Step

T = TypeVar("T")
# The host gives up on a hung read sooner. This deadline is for an answer that is lost, whatever the cause.
ANSWERED_WITHIN = 5.0


class Samples:
    __slots__ = ("_deadlines", "_read_at", "_results", "rss", "rss_rate")

    def __init__(self) -> None:
        self.rss: int | None = None
        self.rss_rate = 0.0  # bytes a second, at its last change
        self._results: dict[Figure[Any], Any] = {}
        self._read_at: dict[Figure[Any], float] = {}
        self._deadlines: dict[Figure[Any], float] = {}

    def value(self, figure: Figure[T]) -> T | None:
        """None if it has not been read, or the last read failed."""
        result = self._results.get(figure)
        return None if type(result) is Failure else result

    def failure(self, figure: Figure[Any]) -> Failure | None:
        result = self._results.get(figure)
        return result if type(result) is Failure else None

    def has(self, figure: Figure[Any]) -> bool:
        return figure in self._results

    def read_at(self, figure: Figure[Any]) -> float:
        return self._read_at.get(figure, -inf)

    def is_open(self, figure: Figure[Any]) -> bool:
        return figure in self._deadlines

    def take(self, figure: Figure[T], result: T | Failure, now: float, period: float = 0.0) -> None:
        """Record a result. `period` is the time between looks at the process.

        The host does not report unchanged figures, so a change happened within one period, however old the last value.
        """
        if figure is RSS:
            rss = result if isinstance(result, int) else None
            elapsed = max(min(now - self.read_at(RSS), period), 1e-3)
            self.rss, self.rss_rate = rss, (rss - self.rss) / elapsed if rss and self.rss else 0.0
        self._results[figure], self._read_at[figure] = result, now
        self._deadlines.pop(figure, None)

    def ask(self, process: Process, figure: Figure[Any], step: Step, marker: re.Pattern[str] | None = None) -> None:
        if figure not in self._deadlines:
            step.actions.append(Measure(process, figure, marker))
            self.expect(process, figure, step, ANSWERED_WITHIN)

    def expect(self, process: Process, figure: Figure[Any], step: Step, within: float) -> None:
        self._deadlines[figure] = step.now + within
        step.wake(process.pid, step.now + within)

    def overdue(self, process: Process, step: Step) -> list[Figure[Any]]:
        """The requests whose deadlines have passed. The caller ends each as timed out."""
        return [figure for figure, deadline in self._deadlines.items() if step.passed(process.pid, deadline)]

    def has_fresh(self, process: Process, figure: Figure[Any], period: float, step: Step) -> bool:
        """Whether the figure was read in the current period. If not, it is asked for.

        Periods are counted from one origin, so that the readings of all processes share a wake-up.
        """
        epoch = step.now // period
        if figure in self._read_at and self._read_at[figure] // period == epoch:
            step.wake(process.pid, (epoch + 1) * period)
            return True
        self.ask(process, figure, step)
        return False
