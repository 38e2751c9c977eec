"""Gathers the evidence of a process whose turn has come, while it is still there to be asked."""

from dataclasses import replace

from watchdog_sidecar.config.rules import Urgency
from watchdog_sidecar.messages.events import Explained, StacksTold
from watchdog_sidecar.messages.evidence import Diagnosis, Reply, Stack
from watchdog_sidecar.messages.readings import DUMP, HOLDERS, WHY
from watchdog_sidecar.policy.evidence import diagnoses, questions
from watchdog_sidecar.policy.state.evidence import Undecided
from watchdog_sidecar.policy.state.limit import Offence
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.units import show_duration

# How long a stop waits for each answer. A job that is over its memory limit may be growing fast.
_FOR_STACKS, _FOR_STACKS_OF_A_LARGE_JOB, _FOR_MAKE_UP, FOR_A_WALK = 1.0, 0.25, 0.25, 2.5
_WALKS_APART = 600.0
_NEW_WORKER_WITHIN = 120.0
_MOST_STACKS = 4


def is_wanted(pool: Pool, member: Member, offence: Offence) -> bool:
    if not pool.config.explain or not questions.takes(pool, member, WHY):
        return False
    return _is_about_a_job(offence) or (offence.rule.kind.is_about_size and member.verdict.urgency < Urgency.PRESSED)


def is_complete(pool: Pool, member: Member, offence: Offence, step: Step) -> bool:
    """Ask for the evidence, and tell whether the wait for it is over. Call this until it returns True.

    If the offence becomes too urgent for questions, the wait ends at once.
    """
    since = member.life.since
    if _is_about_a_job(offence):
        within = _FOR_STACKS_OF_A_LARGE_JOB if offence.rule.kind.is_memory else _FOR_STACKS
        if is_over := questions.has_told_its_stacks(pool, member, since, within, step):
            step.events += (StacksTold(pool.name, line, member.pid) for line in stack_lines(member, since))
        return is_over
    if not is_wanted(pool, member, offence):
        return True
    may_walk = member.verdict.urgency < Urgency.RUNAWAY and questions.takes(pool, member, HOLDERS)
    if may_walk and step.now >= pool.evidence.walked_at + _WALKS_APART:
        if (has_room := questions.has_room_for_a_walk(pool, member, step)) is None:
            return step.passed(member.pid, since + _FOR_MAKE_UP)
        if has_room:
            pool.evidence.walked_at = questions.ask_once(member, HOLDERS, since, step)
    if may_walk and member.evidence.asked_at.get(HOLDERS, since - 1) >= since:
        return questions.is_over(member, HOLDERS, since, FOR_A_WALK, step)
    return questions.is_over(member, WHY, since, _FOR_MAKE_UP, step)


def _is_about_a_job(offence: Offence) -> bool:
    return offence.rule.kind.scope == "job" or offence.reason == "no_jobs"


def stacks_to_show(member: Member, since: float) -> list[Stack]:
    """The stacks of the process's jobs, and any others in the app's code. If there are none, the deepest stack."""
    replies = (questions.reply_to(member, question, since) for question in (HOLDERS, WHY, DUMP))
    stacks = next(filter(None, replies), Reply("")).stacks
    telling = [stack for stack in stacks if stack.frames and (stack.job is not None or stack.is_in_the_app)]
    return telling or sorted((one for one in stacks if one.frames), key=lambda stack: -len(stack.frames))[:1]


def whose(stack: Stack) -> str:
    if stack.job is None:
        return "a thread or task"
    return f"{f'job {stack.job}' if stack.job else 'a job'}, {show_duration(stack.seconds)} old,"


def stack_lines(member: Member, since: float) -> list[str]:
    stacks = stacks_to_show(member, since)[:_MOST_STACKS]
    return [f"in {member}, {whose(one)} is at {' < '.join(map(str, one.frames[:40]))}" for one in stacks]


def diagnose_for_recycle(pool: Pool, worker: Member, offence: Offence, step: Step) -> Diagnosis | None:
    """Why the worker grew. None unless it is recycled for its memory."""
    if not (pool.config.explain and offence.rule.kind.is_about_size and worker.role is Role.WORKER):
        return None
    since, seen = worker.verdict.offending_since, pool.evidence
    diagnosis = diagnose(pool, worker, since, step)
    if reply := questions.reply_to(worker, HOLDERS, since):
        seen.walked = worker.pid, diagnosis
        if diagnosis.cause != "leak" and (possible := diagnoses.possible_leaks(reply)):
            seen.undecided = Undecided(worker.pid, reply, step.now)
            return diagnoses.unknown(f"{possible[0]}, and a new worker has yet to show whether that is usual")
    return diagnosis


def diagnose(pool: Pool, worker: Member, since: float, step: Step) -> Diagnosis:
    reply = questions.reply_to(worker, HOLDERS, since) or questions.reply_to(worker, WHY, since)
    if leak := reply and diagnoses.of_a_leak(reply, None):
        return leak
    found = diagnoses.by_make_up(reply, _why_no_holder(pool, worker, reply, step)) if reply else None
    if (not found or found.cause == "unknown") and not (reply and reply.walk) and (earlier := _earlier(pool, step)):
        return earlier
    return diagnoses.from_outside(worker, step.now) or found or diagnoses.unknown(_why_no_answer(pool, worker))


def _earlier(pool: Pool, step: Step) -> Diagnosis | None:
    """Reuse the diagnosis of the pool's last heap walk. Walks are rare, and a pool's workers mostly grow alike."""
    seen = pool.evidence
    if (
        not seen.walked
        or seen.walked[1].cause not in ("leak", "native")
        or step.now > seen.walked_at + 2 * _WALKS_APART
    ):
        return None
    pid, found = seen.walked
    return replace(found, words=f"probably as in worker {pid}, {found.words}")


def _why_no_holder(pool: Pool, worker: Member, reply: Reply, step: Step) -> str:
    if reply.walk:
        return (
            "no global name leads to them" if reply.walk == "whole" else "the search for their holder ran out of time"
        )
    if not questions.takes(pool, worker, HOLDERS):
        return "its adapter cannot search for their holder"
    if worker.verdict.urgency >= Urgency.RUNAWAY:
        return "its stop is too urgent to search for their holder"
    if questions.has_room_for_a_walk(pool, worker, step):
        return f"a pool's heaps are searched only once in {show_duration(_WALKS_APART)}. `watchdog why` searches now"
    return "memory is too short to search for their holder"


def _why_no_answer(pool: Pool, worker: Member) -> str:
    if not questions.takes(pool, worker, WHY):
        return "it has no adapter that answers questions"
    return "its stop is too urgent to ask it" if worker.verdict.urgency >= Urgency.PRESSED else "it does not answer"


def compare_with_a_new_worker(pool: Pool, step: Step) -> None:
    """Settle an `Undecided` diagnosis by walking a new worker's heap and comparing the holders."""
    if not (undecided := pool.evidence.undecided):
        return
    new, is_late = pool.members.get(undecided.asked), step.passed(pool.name, undecided.since + _NEW_WORKER_WITHIN)
    if not undecided.asked and not is_late:
        for new in (one for one in pool.workers() if one.process.started > undecided.since and one.serving):
            if questions.takes(pool, new, HOLDERS) and questions.has_room_for_a_walk(pool, new, step):
                questions.ask_once(new, HOLDERS, undecided.since, step)
                pool.evidence.undecided = undecided._replace(asked=new.pid)
                break
    elif not (new and new.samples.is_open(HOLDERS)):
        pool.evidence.undecided = None
        found = _settled(undecided, questions.reply_to(new, HOLDERS, undecided.since) if new else None)
        pool.evidence.walked = undecided.pid, found
        message = f"verdict on worker {undecided.pid}: {found.words}"
        step.events.append(Explained(pool.name, message, undecided.pid, found))


def _settled(undecided: Undecided, of_new: Reply | None) -> Diagnosis:
    """A walk that ran out of time can be compared too, since it follows the same path in each worker."""
    if not of_new:
        holder = diagnoses.possible_leaks(undecided.reply)[0]
        return diagnoses.unknown(f"{holder}, but no new worker could show whether that is usual")
    leak = diagnoses.of_a_leak(undecided.reply, of_new.holders)
    return leak or diagnoses.by_make_up(undecided.reply, "their holders are as large in a new worker")
