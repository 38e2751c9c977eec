"""Which changes of a worker the policy need not hear of at once.

A busy worker's RSS and job count move all the time. Judging it anew costs ten times as much as looking at it, and far
from every limit the verdict would be the same.
"""

from watchdog_sidecar.messages.actions import Slack
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role

_MOST_BYTES = 2**20  # small, so that growth can still be charged to the job that caused it
_MOST_JOBS = 2**60
# The slack is this share of the distance to a limit. The share is smaller for a shared limit, because the slack of all
# members adds up.
_OWN_SHARE, _COMMON_SHARE = 1 / 16, 1 / 64
_FIRST_JOBS = 10  # each of the first jobs is reported, since their effect on size tells a warm-up from a leak


def slack_of(pool: Pool, member: Member, headroom: float, jobs_left: float, step: Step) -> Slack:
    if not _is_uneventful(pool, member, step):
        return Slack()
    allowed = min(headroom * _OWN_SHARE, _MOST_BYTES)
    if pool.config.shares_a_limit:
        rooms = (pressure.room - pressure.cgroup.used for pressure in pool.cgroups.pressures.values())  # to half full
        allowed = min(allowed, min((pool.verdict.headroom, *rooms)) * _COMMON_SHARE / len(pool.members))
    if allowed < 1:
        return Slack()
    return Slack(_power_of_two_below(allowed), _jobs(member, jobs_left, step))


def _is_uneventful(pool: Pool, member: Member, step: Step) -> bool:
    """Whether the worker is just serving, so that its figures matter only for the distance to its limits."""
    verdict = member.verdict
    if member.role is not Role.WORKER or not member.serving or member.descendants:
        return False
    if verdict.offence or verdict.allowance or any(limit.over_since is not None for limit in verdict.limits):
        return False
    if any(limit.over_since is not None for limit in pool.verdict.limits):
        return False
    return not (pool.config.written_job_rules or pool.is_dry(step))


def _jobs(worker: Member, jobs_left: float, step: Step) -> int:
    if not worker.report or worker.report.jobs < _FIRST_JOBS:
        return 0
    if any(limit.rule.kind.gauge == "no_jobs" for limit in worker.verdict.limits):
        return 0
    if jobs_left < worker.progress.job_rate * step.interval / _OWN_SHARE:
        return 0
    further = _power_of_two_below(min(max(jobs_left * _OWN_SHARE, 1), _MOST_JOBS))
    return (worker.report.jobs // further + 1) * further


def _power_of_two_below(amount: float) -> int:
    """Round down, so that the slack seldom changes. Each change has to be passed to the host."""
    return 1 << int(amount).bit_length() >> 1
