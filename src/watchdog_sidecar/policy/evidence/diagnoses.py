"""Says why a worker grew, from its adapter's answer and from what was seen of it from outside."""

from collections.abc import Sequence

from watchdog_sidecar.messages.evidence import Diagnosis, Holder, MakeUp, Reply
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.units import show_size

_LEAST_GROWTH = 8 * 2**20  # less is a worker's usual warm-up
# The share of the growth that a holder must explain to be named, and the share that any other cause must.
_HOLDERS_SHARE, _CAUSES_SHARE = 0.2, 0.5
_ESTIMATED_WITHIN = 1.5  # a holder's estimated size may be off by this factor
_FEW_JOBS = 10
_LONG_JOB = 0.1  # seconds. A shorter job may just have been the oldest when another job's memory showed


def has_hardly_grown(reply: Reply) -> bool:
    now, fresh = reply.memory, reply.fresh
    return bool(now and fresh and now.heap - fresh.heap < max(_LEAST_GROWTH, now.heap / 20))


def of_a_leak(reply: Reply, in_a_new_worker: Sequence[Holder] | None) -> Diagnosis | None:
    """The diagnosis of a leak, if some holders have grown enough to explain the worker's growth.

    Their starting sizes come from `in_a_new_worker`. Without that, each is assumed to have been as large as all the
    memory in use when the worker got ready.
    """
    if not reply.memory or not reply.fresh:
        return None
    growth, at_start = reply.memory.heap - reply.fresh.heap, reply.fresh.in_use
    sizes = None if in_a_new_worker is None else {holder.name: holder.size for holder in in_a_new_worker}
    grown = [
        holder
        for holder in possible_leaks(reply)
        if holder.size - _ESTIMATED_WITHIN * (at_start if sizes is None else sizes.get(holder.name, 0))
        >= _HOLDERS_SHARE * growth
    ]
    return Diagnosis("leak", f"a leak: {'; '.join(map(str, grown[:3]))}") if grown else None


def possible_leaks(reply: Reply) -> list[Holder]:
    """The holders that are large enough to explain the growth, but not implausibly larger than the heap."""
    if not reply.memory or not reply.fresh or has_hardly_grown(reply):
        return []
    least = _HOLDERS_SHARE * (reply.memory.heap - reply.fresh.heap)
    if reply.memory.in_use - reply.fresh.in_use < least:
        return []
    return [holder for holder in reply.holders if least <= holder.size <= _ESTIMATED_WITHIN * reply.memory.heap]


def from_outside(worker: Member, now: float) -> Diagnosis | None:
    """A diagnosis that needs no answer from the adapter: child processes, or one large job."""
    own = (worker.rss or 0) - (worker.readiness.baseline or 0) - worker.evidence.gained_in_walks
    in_children = sum(one.heap - worker.heap * one.process.forked for one in worker.descendants.values())
    offence = worker.verdict.offence
    counts_children = not offence or offence.rule.descendants or offence.rule.kind.scope == "pool"
    if counts_children and in_children > max(own, _LEAST_GROWTH):
        return Diagnosis("children", f"its child processes, which hold {show_size(in_children)}")
    job = worker.evidence.largest_job
    if not job or job.gained < max(_CAUSES_SHARE * own, _LEAST_GROWTH) or worker.readiness.baseline is None:
        return None
    is_long = (now if job is worker.evidence.job else job.seen_at) - job.began >= _LONG_JOB
    doubtful = 0 if is_long else job.just_before
    before, others = job.jobs_before - doubtful, job.others + doubtful
    # The job may just have been running while many others leaked. Blame it only if jobs kept much less before it.
    if others > _FEW_JOBS and (before <= _FEW_JOBS or job.gained / others < 4 * (own - job.gained) / before):
        return None
    name = job.name if job.name and (is_long or not others) else "one whose name was not seen"
    return Diagnosis("large_job", f"one large job: {name} took {show_size(job.gained)}")


def by_make_up(reply: Reply, why_no_holder: str) -> Diagnosis:
    now, fresh = reply.memory, reply.fresh
    if not now or not fresh:
        return unknown("its adapter does not know what its memory is made of")
    growth = now.heap - fresh.heap
    if has_hardly_grown(reply):
        return unknown(f"its heap has hardly grown from the {show_size(fresh.heap)} that it had when it got ready")
    grown = MakeUp(growth, now.objects - fresh.objects, now.buffers - fresh.buffers, now.free - fresh.free)
    if grown.free >= _CAUSES_SHARE * growth:
        return Diagnosis("freed", f"freed memory that the allocator keeps: {show_size(grown.free)}")
    # Objects keep their strings and tables in malloc's memory too. So buffers count as native only after a whole walk.
    native = grown.other + (grown.buffers if reply.walk == "whole" and grown.objects < growth / 10 else 0)
    if native >= _CAUSES_SHARE * growth:
        return Diagnosis("native", f"native memory: {show_size(native)} outside the app's objects")
    return unknown(f"objects and their buffers have grown by {show_size(max(grown.in_use, 0))}, but {why_no_holder}")


def unknown(why: str) -> Diagnosis:
    return Diagnosis("unknown", f"cannot tell: {why}")
