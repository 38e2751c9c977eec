"""The memory of a pool's processes, with shared pages counted once.

Measuring it takes a sweep that reads each process's PSS. Sweeps are costly, so changes in RSS are followed in between.

When a process exits, its share of each page passes to the others. So the sum over the remaining processes may be too
low, but never too high. It can prove that a limit is broken however fast processes come and go.
"""

from collections.abc import Callable, Mapping
from math import ceil, inf, log2

from watchdog_sidecar.messages.readings import SMAPS, Failure
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role

# Reading smaps takes the kernel about 11 ms per GB, and contends with the worker. Asking for it costs a little, too.
_SECONDS_PER_BYTE, _SECONDS_PER_PROCESS = 0.011 / 1e9, 1e-4
_SHARE_OF_CORE, _SHARE_OF_CORE_IN_DOUBT = 0.005, 0.1


class PoolMemory:
    def __init__(self, members: Mapping[int, Member]) -> None:
        self.rss = 0  # shared pages counted for each process
        self.estimate = 0  # the last sweep, and the changes of RSS since
        self.measured: int | None = None  # the last sweep's total, less the processes that have exited since
        self.in_doubt = False  # a process has exited since the sweep, so `measured` may be too low
        self.failed = 0  # the pid of a worker whose PSS the last sweep could not read
        self.swept_at = -inf
        self.sweep_began = -inf
        self._members = members
        self._sizes: dict[int, tuple[int, int]] = {}  # pid -> RSS and estimate
        self._inherited: dict[int, int] = {}  # pid -> what a fork that was never swept shares with its parent
        self._measured: dict[int, int] = {}
        self._awaited: set[int] | None = None  # the pids that the current sweep still waits for
        self._began = -inf

    def estimate_of(self, member: Member) -> int:
        return self._sizes.get(member.pid, (0, 0))[1]

    def note_size(self, member: Member) -> None:
        pid, rss = member.pid, member.rss or 0
        if pid not in self._sizes and member.process.forked and (parent := self._members.get(member.process.ppid)):
            self._inherited[pid] = min(rss, parent.rss or 0) if self.measured is not None else 0
        if smaps := member.samples.value(SMAPS):
            estimate = max(smaps.pss + rss - smaps.rss, 0)
        else:
            estimate = max(rss - self._inherited.get(pid, 0), 0)
        old_rss, old_estimate = self._sizes.get(pid, (0, 0))
        self._sizes[pid] = rss, estimate
        self.rss += rss - old_rss
        self.estimate += estimate - old_estimate

    def note_answer(self, member: Member) -> None:
        self.note_size(member)
        if self._awaited:
            self._awaited.discard(member.pid)

    def note_departure(self, pid: int) -> None:
        rss, estimate = self._sizes.pop(pid, (0, 0))
        self.rss -= rss
        self.estimate -= estimate
        self._inherited.pop(pid, None)
        if self._awaited:
            self._awaited.discard(pid)
        if self.measured is not None and pid in self._measured:
            self.measured -= self._measured.pop(pid)
            self.in_doubt = True

    def usual_pause(self, interval: float) -> float:
        """The time between sweeps: the interval times a power of two, so that they share a wake-up with other reads."""
        return interval * 2.0 ** ceil(log2(max(self._cost() / _SHARE_OF_CORE / interval, 1)))

    def rest(self) -> None:
        """Stop sweeping. Called when the sum of RSS alone shows that no limit is broken."""
        self.measured, self.in_doubt, self.swept_at, self._awaited, self._measured = None, False, -inf, None, {}

    def sweep(self, pool: str, pause: Callable[[], float | None], step: Step) -> None:
        """Finish the current sweep once all answers are in, and start the next when it is due.

        `pause` returns the time between two sweeps, or None for as soon as the CPU budget allows.
        """
        if self._awaited is not None and not self._awaited:
            fresh = (one for one in self._members.values() if one.samples.read_at(SMAPS) >= self._began)
            self._measured = {one.pid: smaps.pss for one in fresh if (smaps := one.samples.value(SMAPS))}
            failed = (one for one in self._members.values() if one.samples.failure(SMAPS) not in (None, Failure.GONE))
            self.failed = next((one.pid for one in failed if one.role is Role.WORKER), 0)
            self.measured = sum(self._measured.values()) if self._measured else None
            self.in_doubt, self.swept_at, self.sweep_began, self._awaited = False, step.now, self._began, None
        if self._awaited is not None:
            return
        if step.passed(pool, self.swept_at + (pause() or max(self._cost() / _SHARE_OF_CORE_IN_DOUBT, 0.02))):
            self._awaited = {pid for pid, member in self._members.items() if member.role is not Role.PROTECTED}
            self._began = step.now
            for pid in self._awaited:
                self._members[pid].samples.ask(self._members[pid].process, SMAPS, step)

    def _cost(self) -> float:
        return self.rss * _SECONDS_PER_BYTE + len(self._members) * _SECONDS_PER_PROCESS
