"""Reports exits that the watchdog did not cause.

Only a parent sees an exit status, so an OOM kill is recognised by the kernel's count of such kills.
"""

from math import inf

from watchdog_sidecar.messages.events import ExitedUnasked
from watchdog_sidecar.messages.memory import OomKills
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.units import show_duration, show_size

# The kernel counts a kill as it sends it, and its victim is seen to go within this time.
_VICTIM_GOES_WITHIN = 1.5
# For each cause: at most this many log lines in this many seconds, for each pool. Further exits are only counted.
_LINES = {"oom": (10, 60.0), "crash": (5, 60.0), "exit": (1, 3600.0)}


class Exits:
    def __init__(self) -> None:
        self._oom_kills: dict[str, OomKills] = {}  # by cgroup: the kills not yet matched with an exit
        self._counted_at = -inf

    def note_oom_kills(self, kills: dict[str, OomKills], now: float) -> None:
        if now > self._counted_at + _VICTIM_GOES_WITHIN:
            self._oom_kills = {}
        for cgroup, new in kills.items():
            known = self._oom_kills.get(cgroup, OomKills(0, True))
            self._oom_kills[cgroup], self._counted_at = new._replace(kills=known.kills + new.kills), now

    def tell(self, pool: Pool, member: Member, step: Step) -> None:
        """Report an exit. If several exit together, call this for the largest first: the OOM killer picks that one."""
        worker, stop = pool.owner_of(member) or member, member.attempt.stop
        report = worker.report
        if stop and stop.killed:
            return
        if self._oom_kills and self._claims_oom_kill(pool, member, worker):
            cause = "oom"
        elif member.role is not Role.WORKER or stop:
            return
        elif report and report.busy:
            cause = "crash"
        elif (group := pool.group_of(member)) and group.is_retired_for_us(member):
            return
        else:
            cause = "exit"
        job, age = report.job if report and report.busy else "", step.now - member.process.started
        size = f"at {show_size(member.rss)}, " if member.rss else ""
        where = f", in job {job}" if job else ", in a job" if report and report.busy else ""
        what = "was OOM-killed" if cause == "oom" else "exited unasked"
        message = f"{member} {what}, {size}after {show_duration(age)}{where}"
        if cause == "exit":
            message += ". Servers do that routinely, so for the next hour such exits are only counted"
        said = pool.notices.within_quota(step, f"exit {cause}", *_LINES[cause])
        step.events.append(
            ExitedUnasked(
                pool.name, message if said else "", member.pid, member.role.value, cause, member.rss, job, age
            )
        )

    def _claims_oom_kill(self, pool: Pool, member: Member, worker: Member) -> bool:
        containment, report = pool.cgroups.of(worker.pid), member.report
        if worker.role is not Role.WORKER:  # only workers' cgroups are read, and a master shares theirs
            containment = next(iter(pool.cgroups.containments.values()), None)
        cgroup = containment.name if containment else ""
        if not (counted := self._oom_kills.get(cgroup)) or not counted.kills:
            return False
        if report and report.draining and not report.busy:
            return False
        # A count that may include other cgroups' kills is blamed on one process at most, and only on one that had no
        # other reason to exit.
        if not counted.are_its_own and (member.attempt.stop or (report and not report.busy and not containment)):
            return False
        self._oom_kills[cgroup] = counted._replace(kills=counted.kills - 1 if counted.are_its_own else 0)
        return True
