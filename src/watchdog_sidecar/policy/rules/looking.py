"""One look at one limit: the same for workers, jobs and pools."""

from dataclasses import replace

from watchdog_sidecar.messages.events import Violated
from watchdog_sidecar.messages.readings import RSS, UNDROPPABLE
from watchdog_sidecar.policy.rules.gauges import Unknown
from watchdog_sidecar.policy.state.blindness import POOL
from watchdog_sidecar.policy.state.limit import Limit, Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step

NO_CEILING = Unknown(
    "cannot read the memory limit of the workers' cgroup. Run the watchdog with the workers' uid and gid, or "
    "write sizes"
)


def look(pool: Pool, member: Member | None, limit: Limit, value: float | Unknown, step: Step) -> None:
    """Without a member, the limit is the whole pool's."""
    pid, kind = member.pid if member else POOL, limit.rule.kind
    limit.look(None if isinstance(value, Unknown) else value, pid or pool.name, step)
    if limit.mark is None or limit.value is None:
        why = value.why if isinstance(value, Unknown) and limit.mark else NO_CEILING.why
        message = f"{kind.key} cannot be judged{f' for {member}' if member else ''}: {why}"
        pool.blindness.note_unknown(kind.reason, pid, message, step.now)
    elif pool.blindness.gaps:
        pool.blindness.note_known(kind.reason, pid)


def offence_of(pool: Pool, member: Member | None, limit: Limit, step: Step, note: str = "") -> Offence | None:
    """What a broken limit calls for. Its violation is told once."""
    runaway = None if limit.rule.log_only or limit.rule.kind.scope == "job" else pool.config.runaway
    if not (offence := limit.offence(runaway, note)):
        return None
    if offence.runaway and member and runaway:
        offence = replace(offence, runaway=undroppable(member, offence.value, step) >= runaway * offence.limit)
    if not limit.told:
        limit.told = True
        whom = str(member or "the pool")
        if member and limit.rule.kind.scope == "job":
            whom = f"a job of worker {member.placement.owner or member.pid}"
        message = f"{whom}: {offence} (action: log)" if limit.rule.log_only else ""
        step.events.append(Violated(pool.name, message, member.pid if member else POOL, offence.reason))
    return None if limit.rule.log_only else offence


def undroppable(member: Member, size: float, step: Step) -> float:
    """A size of its, less its mapped file pages. No implied limit counts those, since the kernel can drop them."""
    samples = member.samples
    if samples.read_at(UNDROPPABLE) < samples.read_at(RSS):
        samples.ask(member.process, UNDROPPABLE, step)
    if samples.failure(UNDROPPABLE):
        return size
    return min(size, (samples.value(UNDROPPABLE) or 0) + max(size - (member.rss or 0), 0))


def seed(member: Member, step: Step) -> str:
    return f"{step.boot_id} {member.pid} {member.process.start}"
