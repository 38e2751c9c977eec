"""Keeps a member for each process that discovery places in a pool, and follows workers as they come and go."""

from watchdog_sidecar.discovery.placement import Placement
from watchdog_sidecar.discovery.pools import NOT_RECOGNISED
from watchdog_sidecar.messages.actions import Unwatch
from watchdog_sidecar.messages.events import Advice, Event, Problem
from watchdog_sidecar.policy.saved import Saved
from watchdog_sidecar.policy.state.group import Group
from watchdog_sidecar.policy.state.lifecycle import Trigger
from watchdog_sidecar.policy.state.member import Member
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.units import counted

_NO_DESCENDANTS: dict[int, Member] = {}


def add(pool: Pool, placement: Placement, saved: Saved, step: Step) -> Member:
    pid, is_worker = placement.process.pid, placement.role is Role.WORKER
    member = Member(placement, pool.families.setdefault(pid, {}) if is_worker else _NO_DESCENDANTS, step.now)
    pool.members[pid] = member
    _link(pool, member)
    if is_worker:
        if not (group := pool.groups.get(placement.master)):
            places = saved.take_places(pool.name, placement.master, step)
            group = pool.groups[placement.master] = Group(placement.master, places)
        group.workers[pid] = member
    elif placement.role is Role.UNSURE:
        pool.unsure.add(pid)
    return member


def keeps_its_part(member: Member, pool: Pool, placement: Placement) -> bool:
    return placement.pool == pool.name and placement.role is member.role and placement.master == member.placement.master


def move(pool: Pool, member: Member, placement: Placement, step: Step) -> None:
    """Update a member whose placement has changed, but whose pool, role and master have not."""
    if placement.orphan and not member.placement.orphan:
        _tell_orphan(pool, member, step)
    _unlink(pool, member)
    member.placement, member.process = placement, placement.process
    _link(pool, member)


def drop(pool: Pool, member: Member, step: Step, *, exited: bool) -> None:
    pid = member.pid
    if member.attempt.stop:  # the kernel takes a while to free a large process's memory
        pool.cgroups.note_freed(member.placement.owner or pid, step.now + 0.02 + (member.rss or 0) / 5e9)
    pool.cgroups.note_departure(pid)
    del pool.members[pid]
    _unlink(pool, member)
    if group := pool.group_of(member):
        del group.workers[pid]
        pool.orders.forget(member.process.identity)
        group.places.note_departure(member, step, exited=exited)
        if not member.descendants:
            pool.families.pop(pid, None)
    member.life.on(Trigger.EXITED, step.now)
    pool.unsure.discard(pid)
    pool.left_alone.pop(pid, None)
    pool.memory.note_departure(pid)
    pool.notices.forget(pid)
    if pool.blindness.gaps:
        pool.blindness.note_departure(pid, pool.worker_count, step.now)
    step.timers.cancel(pid)
    step.actions.append(Unwatch(pid))


def drop_empty_groups(pool: Pool, step: Step) -> None:
    for master, group in list(pool.groups.items()):
        if master and not group.workers and not group.surge and not step.discovery.tree.find(master):
            del pool.groups[master]


def tell_presence(pool: Pool, step: Step) -> None:
    """Say when a pool has had no workers for long, and when it has them again."""
    if any(group.workers or group.places for group in pool.groups.values()):
        if not pool.announced:
            step.events.append(Event(pool.name, f"watching {counted(pool.worker_count, 'worker')}"))
        pool.had_workers, pool.announced, pool.empty_since = True, True, None
        return
    if pool.empty_since is None:
        pool.empty_since = step.now
    # A sidecar starts before the app, and an app takes a while to start again.
    if any(pool.members[pid].runtime for pid in pool.unsure) or pool.empty_since == float("inf"):
        return
    if step.passed(pool.name, pool.empty_since + 3 * pool.config.boot_time):
        pool.announced, pool.empty_since = False, float("inf")
        if pool.had_workers:
            message = "no worker matches any more. See whether the server still runs, and `watchdog ps` if it does"
        elif passed_over := _first_passed_over(pool, step):
            message = f"no worker matches yet. {passed_over}"
        else:
            message = (
                "no worker matches yet. If they are running, see `watchdog ps` for why; "
                "in a pod, set `shareProcessNamespace: true`"
            )
        step.events.append(Advice(pool.name, message))


def _first_passed_over(pool: Pool, step: Step) -> str:
    reasons = {pid: one.placement.why for pid, one in pool.members.items() if one.role is not Role.WRAPPER}
    reasons |= {pid: why for pid, why in step.discovery.left_alone(pool.name).items() if NOT_RECOGNISED in why}
    return next((f"Process {pid} is left alone: {why}" for pid, why in sorted(reasons.items()) if why), "")


def _link(pool: Pool, member: Member) -> None:
    if owner := member.placement.owner:
        pool.families.setdefault(owner, {})[member.pid] = member


def _unlink(pool: Pool, member: Member) -> None:
    if owner := member.placement.owner:
        del pool.families[owner][member.pid]
        if not pool.families[owner] and not pool.owner_of(member):
            del pool.families[owner]


def _tell_orphan(pool: Pool, member: Member, step: Step) -> None:
    if (parent := member.placement.parent) and (group := pool.group_of(member)):
        told = any(other.placement.orphan and other.placement.parent == parent for other in group.workers.values())
        message = f"master {parent.pid} is gone. Its workers live on as orphans, and are still watched"
        step.events.append(Problem(pool.name, "" if told else message, "orphan"))
