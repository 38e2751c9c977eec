"""Reports a pool's process that is over a memory limit, but is left alone because it is not a worker."""

from watchdog_sidecar.config.rules import Rule
from watchdog_sidecar.messages.events import Violated
from watchdog_sidecar.messages.readings import CGROUP, SMAPS
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.units import show_size

# Nothing acts on these figures, so the costly ones are read seldom, and never for a short-lived process.
_READ_EVERY, _BRIEF = 60.0, 5.0
_LINES_AN_HOUR = 5


def judge(pool: Pool, member: Member, step: Step) -> None:
    """Check the memory of a member that is neither a worker nor a job."""
    owner = pool.owner_of(member)
    rules = [rule for rule in pool.config.rules if rule.kind.is_memory and rule.kind.scope == "worker"]
    if owner:  # skip the rules that charge it to its worker, and all rules if that worker is already an offender
        counted = {rule.kind for rule in rules if rule.descendants}
        rules = [rule for rule in rules if rule.kind not in counted and not owner.verdict.offence]
    for rule in rules:
        limit = rule.scaled(rule.high, _ceiling(member, owner, step) if rule.percent else None)
        if limit and (size := _size_above(limit, rule, member, step)):
            excess = f"{member} is at {show_size(size)}, above {rule.kind.key} {show_size(limit)}"
            _tell(pool, member, rule, f"{excess}, and is left alone: {_reason(member, owner)}", step)
            return
    pool.left_alone.pop(member.pid, None)


def _ceiling(member: Member, owner: Member | None, step: Step) -> int | None:
    if owner:
        return owner.verdict.ceiling
    member.samples.has_fresh(member.process, CGROUP, _READ_EVERY, step)
    containment = member.samples.value(CGROUP)
    return (containment.ceiling or containment.machine) if containment else None


def _size_above(limit: float, rule: Rule, member: Member, step: Step) -> int | None:
    size = member.rss or 0
    if size > limit and rule.kind.gauge != "rss":
        if step.passed(member.pid, member.process.started + _BRIEF):
            member.samples.has_fresh(member.process, SMAPS, _READ_EVERY, step)
        size = getattr(member.samples.value(SMAPS), rule.kind.gauge, 0)
    return size if size > limit else None


def _reason(member: Member, owner: Member | None) -> str:
    """Why the process is left alone. `descendants: true` is suggested only if its owner is known to be a worker."""
    if member.role is not Role.CHILD:
        return f"{member.placement.why or 'a master is never recycled'}. max_pool_memory counts it"
    if owner and (owner.runtime or owner.report):
        return f"it belongs to {owner}. Set `descendants: true` on the rule to charge it to that worker"
    return f"it belongs to {owner or 'a worker'}. See docs/runtimes/README.md#helpers for how to count it"


def _tell(pool: Pool, member: Member, rule: Rule, message: str, step: Step) -> None:
    if member.pid not in pool.left_alone:
        is_logged = pool.notices.within_quota(step, f"left alone {member.role.value}", _LINES_AN_HOUR, 3600)
        step.events.append(Violated(pool.name, message if is_logged else "", member.pid, rule.kind.reason))
    pool.left_alone[member.pid] = message
