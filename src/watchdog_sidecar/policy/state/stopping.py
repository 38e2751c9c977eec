"""The cursor in a stop sequence. Each step is taken once. Only `signalling` moves it."""

from dataclasses import dataclass, field
from math import inf

from watchdog_sidecar.messages.readings import Process
from watchdog_sidecar.policy.state.limit import Offence, RunawayWatch
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.steps import KILL, Signal, Steps, Wait


@dataclass(slots=True)
class Stop:
    cause: Offence
    steps: Steps
    began: float
    step_began: float
    presumed_busy: bool = False  # without a report, `idle` waits for as long as it may
    index: int = 0
    idle: tuple[int, float] | None = None  # the `idle` step still in force, and its deadline
    signals_sent: int = 0
    asked_parent: Process | None = None  # the parent just signalled; kept until the next step shows any refusal
    announced: bool = False
    killed: bool = False
    jobs_killed: int = 0
    runaway: RunawayWatch = field(default_factory=RunawayWatch)

    @property
    def is_over(self) -> bool:
        return self.index >= len(self.steps)

    def due_signal(self, pid: int, step: Step, *, busy: bool, longest_wait: float = inf) -> Signal | None:
        """The signal to send now, if any, after skipping the waits that are over. It stays due until `move_on`."""
        while not self.is_over:
            current = self.steps[self.index]
            if isinstance(current, Signal):
                if not (self.idle and busy and not step.passed(pid, self.idle[1])):
                    return current
                self.index = self.idle[0]  # it was idle for a moment only, and took one last job
            elif self._waited(current, pid, step, busy, longest_wait):
                self.index, self.step_began = self.index + 1, step.now
            else:
                return None
        return None

    def move_on(self, now: float) -> None:
        self.index, self.step_began, self.idle = self.index + 1, now, None

    def cut_short(self, now: float) -> None:
        self.steps, self.index, self.idle, self.step_began = (KILL,), 0, None, now

    def _waited(self, wait: Wait, pid: int, step: Step, busy: bool, longest: float) -> bool:
        if not wait.for_idle:
            return step.passed(pid, self.step_began + min(wait.seconds, longest))
        if not self.idle or self.idle[0] != self.index:
            self.idle = self.index, self.step_began + wait.seconds
        return not busy or step.passed(pid, self.idle[1])
