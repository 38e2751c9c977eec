"""Backs off `max_time_without_job` when replacements finish no job either, since there may just be no work."""

from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool, Spared
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.units import show_duration

STRIKES = 3


def weigh(pool: Pool, worker: Member, offence: Offence, step: Step) -> Offence | Spared:
    """Any finished job clears the record."""
    record, key = pool.back_off.of(offence.rule, step), offence.rule.kind.key
    if not worker.report or worker.report.jobs:
        return offence
    if key not in worker.verdict.broke_soon and worker.process.started > record.broken_at:
        worker.verdict.broke_soon[key] = True
        record.strikes += 1
        if record.strikes >= STRIKES and step.now >= record.until:
            record.until = step.now + record.lengthen_pause()
        step.save()
    if step.passed(worker.pid, record.until):  # one more recycle then tests whether it is still futile
        return offence
    why = f"{STRIKES} new workers finished no job within {key} {show_duration(offence.limit)} either"
    return Spared(offence, f"{why}. Is there work to do?")
