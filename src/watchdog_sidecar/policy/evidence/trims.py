"""A worker over a memory limit first gives back the memory that it has freed, and stays if that is enough."""

from math import inf

from watchdog_sidecar.messages.events import Advice, Trimmed
from watchdog_sidecar.messages.evidence import Reply
from watchdog_sidecar.messages.readings import TRIM
from watchdog_sidecar.policy.evidence import questions
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.units import show_duration, show_size

_WAITED_FOR = 0.5
_LONGEST_PAUSE = 1.0
_ONE_PART_IN = 20  # trims may take 1/20 of a worker's time. A worker that needs more is recycled
_SAVED_UP = 5.0  # up to this many seconds without a trim add to that time budget
_WORTH_IT = 0.1  # a trim is worth it if it frees this share of the worker's size
_AFTER_A_POOR_ONE = 60.0


def awaited_until(pool: Pool, worker: Member, offence: Offence, step: Step) -> float:
    """Asks for a trim if one is due. Returns until when the recycle waits for it, or for its effect to show."""
    if not (offence.rule.kind.is_about_size and pool.config.trim and questions.takes(pool, worker, TRIM)):
        return -inf
    seen, since, answered_at = worker.evidence, worker.verdict.offending_since, worker.samples.read_at(TRIM)
    reply = None if worker.samples.is_open(TRIM) else questions.reply_to(worker, TRIM, since)
    if reply and _is_worth_it(worker, reply):
        # RSS is read along with the answer. Any other figure takes a while to follow.
        shows_at = answered_at + (0 if offence.rule.kind.gauge in ("rss", "growth") else 2 * step.interval)
        if step.now < shows_at:
            return shows_at
        since = answered_at  # a job that was running may have freed more by now
    if seen.asked_at.get(TRIM, -inf) < since:
        if step.now < seen.may_trim_at or pool.evidence.trims_pause_too_long or pool.is_dry(step) or worker.draining:
            return -inf
        seen.size_before_trim = worker.rss or 0
    asked_at = questions.ask_once(worker, TRIM, since, step)
    return asked_at + _WAITED_FOR if worker.samples.is_open(TRIM) else -inf


def note_answer(pool: Pool, worker: Member, reply: Reply, step: Step) -> None:
    is_worth_it, message = _is_worth_it(worker, reply), ""
    paid_until = max(worker.evidence.may_trim_at, step.now - _SAVED_UP) + _ONE_PART_IN * reply.seconds
    worker.evidence.may_trim_at = paid_until if is_worth_it else max(paid_until, step.now + _AFTER_A_POOR_ONE)
    pool.cgroups.note_freed(worker.pid, step.now)
    if is_worth_it:
        pool.back_off.forget_strikes_for_size()  # however soon workers break the limit, a trim is all they need
        if pool.notices.within_quota(step, "trim", 1, 60.0):
            message = f"{worker} gave back {show_size(reply.freed)} of freed memory in {show_duration(reply.seconds)}"
    step.events.append(Trimmed(pool.name, message, worker.pid, reply.freed))
    if reply.seconds > _LONGEST_PAUSE and not pool.evidence.trims_pause_too_long:
        pool.evidence.trims_pause_too_long = True
        message = f"a trim took {show_duration(reply.seconds)}, so workers are recycled without one until a reload"
        step.events.append(Advice(pool.name, message))


def _is_worth_it(worker: Member, reply: Reply) -> bool:
    return reply.freed >= _WORTH_IT * worker.evidence.size_before_trim
