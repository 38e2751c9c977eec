"""The log lines and events of a stop: at each signal, and at the exit."""

from dataclasses import replace

from watchdog_sidecar.messages.actions import RunHook
from watchdog_sidecar.messages.events import Advice, Event, Exited, Recycled, Signalled
from watchdog_sidecar.messages.suspects import show_suspects, suspects_in
from watchdog_sidecar.policy.evidence import gathering
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.policy.state.stopping import Stop
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.steps import KILL, Signal
from watchdog_sidecar.units import counted, show_duration


def describe(member: Member, offence: Offence, now: float) -> str:
    if member.role is Role.JOB:
        return f"job process {member.pid} of worker {member.placement.owner}: {offence}"
    jobs = f" and {counted(member.report.jobs, 'job')}" if member.report else ""
    return f"{member}: {offence}, after {show_duration(now - member.process.started)}{jobs}"


def recycled(pool: Pool, member: Member, offence: Offence, message: str, step: Step) -> Recycled:
    report, age = member.report, step.now - member.process.started
    figures = member.rss, report.jobs if report else None, age
    return Recycled(
        pool.name, message, member.pid, offence.reason, member.role.value, *figures, str(offence), suspects_in(report)
    )


def recycled_with_evidence(pool: Pool, member: Member, offence: Offence, message: str, step: Step) -> Recycled:
    if suspects := suspects_in(member.report):
        message += f"; {show_suspects(suspects)}"
    if verdict := gathering.diagnose_for_recycle(pool, member, offence, step):
        message += f"; verdict: {verdict.words}"
    return replace(recycled(pool, member, offence, message, step), verdict=verdict)


def announce(pool: Pool, member: Member, stop: Stop, signal: Signal, pid: int, step: Step) -> tuple[Event, ...]:
    if stop.announced:
        offence = member.verdict.offence
        at = f", at {offence}" if offence and not offence.waits_for_jobs else ""
        quiet = member.runtime.quiet if member.runtime and signal != KILL else None
        state = "idle" if quiet and quiet(member.process, member.report) else "still there"
        message = f"{member} is {state} after {show_duration(step.now - stop.began)}{at}; sent {signal}"
        return (Signalled(pool.name, message, pid, signal.name),)
    verb = "ending" if member.role is Role.JOB else "recycling"
    message = f"{verb} {describe(member, stop.cause, step.now)}; sent {signal}"
    return recycled_with_evidence(pool, member, stop.cause, message, step), Signalled(pool.name, "", pid, signal.name)


def tell_idle_skipped(pool: Pool, member: Member, step: Step) -> None:
    message = (
        f"`idle` did not wait for {member}, since it has no counter file with `busy`. {pool.config.adapter_advice}"
    )
    pool.notices.once(step, "idle", Advice(pool.name, message))


def note_exit(pool: Pool, member: Member, step: Step) -> None:
    stop = member.attempt.stop
    if not stop or not stop.announced or step.dry_run:
        return
    interrupted, job = _lost_work(member, stop)
    seconds = step.now - stop.began
    message = f"{member} exited in {show_duration(seconds)}"
    if interrupted and member.role is Role.WORKER:
        message += f", with {counted(interrupted, 'job')} interrupted" + (f" ({job})" if job else "")
    elif interrupted is None and stop.killed:
        message += "; it did not report its jobs, so one may have been cut"
    event = Exited(pool.name, message, member.pid, stop.cause.reason, member.role.value, seconds, interrupted, job)
    step.events.append(event)
    if pool.config.after:
        step.actions.append(RunHook(pool.config.after, "after", event))


def _lost_work(member: Member, stop: Stop) -> tuple[int | None, str]:
    """How many jobs the stop interrupted (None if unknown), and the name of one of them."""
    report = member.report
    if member.role is not Role.WORKER:
        return 1, member.verdict.job.name if member.verdict.job else ""
    if report and (report.busy or report.cut):
        return (stop.jobs_killed or report.busy or 0) + report.cut, report.job if report.busy else report.cut_job
    is_known = (report and report.busy is not None) or (member.runtime and member.runtime.job_processes)
    return stop.jobs_killed or (0 if is_known else None), ""


def why_stuck(member: Member) -> str:
    if member.attempt.stop and member.attempt.stop.killed:
        return f"{member} is still there after KILL. It is stuck in the kernel: check its disks and mounts"
    advice = "End the sequence with KILL, if its master survives that"
    return f"{member} is still there after the last step of `stop`. {advice}"
