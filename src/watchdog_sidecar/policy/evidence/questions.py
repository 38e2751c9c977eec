"""Asks a worker's adapter, and tells when the answer is in or is no longer waited for."""

from math import inf

from watchdog_sidecar.messages.evidence import Reply
from watchdog_sidecar.messages.readings import DUMP, REPORT, SMAPS, WHY, Figure
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role

# The most that a walk of the heap takes for its own lists: 120,000 objects, at the 200 bytes measured on Django.
_WALK_TAKES = 24 * 2**20


def takes(pool: Pool, member: Member, question: Figure[Reply]) -> bool:
    """Whether the process can be asked this question. A forked job process has its worker's handlers."""
    worker = pool.owner_of(member) if member.role is Role.JOB and member.process.forked else member
    return bool(worker and worker.report and f",{question.name}:" in f",{worker.report.asks}")


def ask_once(member: Member, question: Figure[Reply], since: float, step: Step) -> float:
    """Ask the question, unless it has been asked since `since`. Returns when it was asked."""
    asked_at = member.evidence.asked_at
    if asked_at.get(question, -inf) < since:
        asked_at[question] = step.now
        member.samples.ask(member.process, question, step)
    return asked_at[question]


def is_over(member: Member, question: Figure[Reply], since: float, within: float, step: Step) -> bool:
    """Ask the question if need be. True once the answer is in, or `within` seconds have passed."""
    deadline = ask_once(member, question, since, step) + within
    return not member.samples.is_open(question) or step.passed(member.pid, deadline)


def reply_to(member: Member, question: Figure[Reply], since: float) -> Reply | None:
    return member.samples.value(question) if member.samples.read_at(question) >= since else None


def has_told_its_stacks(pool: Pool, member: Member, since: float, within: float, step: Step) -> bool:
    """Like `is_over`, for the stacks. A worker that is stuck in C cannot answer, so it is dumped from outside Python.

    A dump could crash a process whose threads are running, so it is made only if no job has begun or ended meanwhile.
    """
    if is_over(member, WHY, since, within, step) or reply_to(member, DUMP, since):
        return True
    asked_at = member.evidence.asked_at[WHY]
    stands_still = step.passed(member.pid, asked_at + within / 2) and member.samples.read_at(REPORT) <= asked_at + 0.1
    if stands_still and takes(pool, member, DUMP):
        ask_once(member, DUMP, since, step)
    return False


def has_room_for_a_walk(pool: Pool, worker: Member, step: Step) -> bool | None:
    """Whether a heap walk would fit without breaking another limit. None while the figures are being read.

    A walk touches the objects that a fork shares with its master, which copies them.
    """
    if worker.process.forked and not worker.samples.has_fresh(worker.process, SMAPS, 10.0, step):
        return None
    smaps = worker.samples.value(SMAPS)
    with_copies = _WALK_TAKES + (smaps.shared_heap if smaps and worker.process.forked else 0)
    rooms = [pool.verdict.headroom, *(one.room / 2 for one in pool.cgroups.pressures_of(worker.pid))]
    if (containment := pool.cgroups.of(worker.pid)) and containment.available is not None:
        rooms.append(containment.available / 2)
    for limit in worker.verdict.limits:
        if limit.rule.kind.is_memory and limit.mark and not limit.rule.log_only:
            next_mark = limit.mark * (pool.config.runaway or inf) if limit.broken else limit.mark
            if next_mark - (limit.value or 0) < (_WALK_TAKES if limit.rule.kind.gauge == "rss" else with_copies):
                return False
    return min(rooms) >= with_copies
