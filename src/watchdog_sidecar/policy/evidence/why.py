"""`watchdog why PID`: the evidence of a living worker, as far as it can be had without harm."""

from collections.abc import Iterator

from watchdog_sidecar.messages.commands import Answer
from watchdog_sidecar.messages.evidence import Reply
from watchdog_sidecar.messages.readings import DUMP, HOLDERS, WHY
from watchdog_sidecar.policy.evidence import diagnoses, gathering, job_watch, questions
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.units import counted, show_duration, show_size

_FOR_STACKS = 2.0
_SHOWN_HOLDERS = 5


def answer(pool: Pool, worker: Member, since: float, step: Step) -> Answer:
    """The client repeats its request, with the same `since`, for as long as the answer lists the worker's pid."""
    if not _is_complete(pool, worker, since, step):
        return Answer(pids=[worker.pid])
    return Answer(list(_lines(pool, worker, since, step)))


def _is_complete(pool: Pool, worker: Member, since: float, step: Step) -> bool:
    if pool.is_dry(step) or not questions.takes(pool, worker, WHY):
        return True
    # A job in a process of its own has its stack there.
    in_turn = [one for one in (worker, *worker.job_processes) if questions.takes(pool, one, WHY)]
    if not all(questions.has_told_its_stacks(pool, one, since, _FOR_STACKS, step) for one in in_turn):
        return False
    if not questions.reply_to(worker, WHY, since) or not questions.takes(pool, worker, HOLDERS):
        return True
    is_asked = worker.evidence.asked_at.get(HOLDERS, since - 1) >= since
    if not is_asked and not (has_room := questions.has_room_for_a_walk(pool, worker, step)):
        return has_room is not None
    return questions.is_over(worker, HOLDERS, since, gathering.FOR_A_WALK, step)


def _lines(pool: Pool, worker: Member, since: float, step: Step) -> Iterator[str]:
    report, fresh = worker.report, worker.readiness.baseline
    jobs = f", {counted(report.jobs, 'job')} done" if report else ""
    size = show_size(worker.rss or 0) + (f" ({show_size(fresh)} when it got ready)" if fresh else "")
    yield f"{pool.name}: {worker}, {show_duration(step.now - worker.process.started)} old{jobs}, RSS {size}"
    yield from _running(worker, since, step)
    reply = questions.reply_to(worker, HOLDERS, since) or questions.reply_to(worker, WHY, since)
    if reply:
        yield from _memory(reply)
    yield ""
    if pool.is_dry(step):
        yield "Its adapter was not asked, since nothing is signalled in an observed pool or a dry run."
    elif reply or not questions.reply_to(worker, DUMP, since):
        yield f"Verdict on its memory: {_verdict(pool, worker, reply, since, step)}"
    else:
        yield "It is stuck outside Python, and so can say nothing of its memory."


def _verdict(pool: Pool, worker: Member, reply: Reply | None, since: float, step: Step) -> str:
    diagnosis = gathering.diagnose(pool, worker, since, step)
    if reply and diagnosis.cause != "leak" and (possible := diagnoses.possible_leaks(reply)):
        return f"a leak if a new worker has much less there: {possible[0]}"
    return diagnosis.words


def _running(worker: Member, since: float, step: Step) -> Iterator[str]:
    yield ""
    report, seconds = worker.report, job_watch.oldest_job_seconds(worker, step.now)
    if report and seconds is not None:
        oldest = f"{report.job or 'one without a name'}, for {show_duration(seconds)}"
        yield f"It runs {counted(report.busy or 0, 'job')}. The oldest is {oldest}."
    else:
        yield "It runs no job." if report and report.busy == 0 else "It does not report what it runs."
    for process in worker.job_processes or [worker]:
        for stack in gathering.stacks_to_show(process, since):
            if stack.is_in_the_app or seconds is not None:
                yield f"  In {process}, {gathering.whose(stack)} is at"
                yield from (f"    {frame}" for frame in stack.frames)


def _memory(reply: Reply) -> Iterator[str]:
    if memory := reply.memory:
        yield from ("", f"Its heap is {show_size(memory.heap)}:")
        parts = (
            (memory.objects, "in objects"),
            (memory.buffers, "in buffers, of long strings, collections and native code"),
            (memory.free, "freed, and kept by the allocator"),
            (memory.other, "other, such as memory that native code has mapped"),
        )
        yield from (f"  {show_size(size):>9} {what}" for size, what in parts if size)
    if reply.holders:
        yield from ("", "The largest holders:")
        yield from (f"  {holder}" for holder in reply.holders[:_SHOWN_HOLDERS])
