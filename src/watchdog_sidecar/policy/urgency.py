"""How soon an offender must be stopped. Each gate names the least urgency that may skip it."""

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.runtimes.model import Role


def urgency_of(member: Member, offence: Offence, *, keeps_growing: bool, interval: float) -> Urgency:
    kind = offence.rule.kind
    if kind.scope == "job" and _serves_others(member, interval):
        return Urgency.PRESSED
    if offence.pressed or keeps_growing:
        return max(kind.urgency, Urgency.PRESSED)
    return max(kind.urgency, Urgency.RUNAWAY) if offence.runaway else kind.urgency


def _serves_others(member: Member, interval: float) -> bool:
    """Whether the worker runs other jobs beside its oldest one, as a worker with threads does."""
    report = member.report
    if member.role is not Role.WORKER or not report or not report.busy or report.since is None:
        return False
    return report.busy > 1 or (report.jobs > 0 and member.progress.advanced_at > report.since + 2 * interval)
