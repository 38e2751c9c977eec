"""Answers `watchdog recycle --wait`: what it still waits for, and whether waiting would help."""

from collections.abc import Mapping

from watchdog_sidecar.messages.commands import Answer, Progress
from watchdog_sidecar.policy.state.lifecycle import State
from watchdog_sidecar.policy.state.places import Place
from watchdog_sidecar.policy.state.pool import Pool
from watchdog_sidecar.policy.state.step import Step

# The holds that last until an operator does something.
_NEED_HELP = {"needs_adapter", "no_replacement", "no_room", "permission", "stuck", "unsafe"}


def progress(asked: Progress, pools: Mapping[str, Pool], step: Step) -> Answer:
    pids, pool = set(asked.pids), pools.get(asked.pool or "")
    if not pids:
        return _readiness(pool, asked.waited, step) if pool else Answer()
    living = {process.identity for pid in pids if (process := step.discovery.tree.processes.get(pid))}
    left: set[int] = set()
    replaced: set[int] = set()
    lines: list[str] = []
    failed = False
    for pool in pools.values():
        places = [place for group in pool.groups.values() for place in group.places if place.worker in pids]
        replaced |= {pid for pid in pids & pool.members.keys() if pool.members[pid].life.state is State.LINGERING}
        if own := ({pid for pid, _ in living & pool.orders.recycle} - replaced) | {place.worker for place in places}:
            left |= own
            lines += (f"{pool.name}: held: {message}" for message in pool.waits.holds.values())
            lines += _what_each_waits_for(pool, own, places)
            failed |= _needs_help(pool, own, places, step)
    if dropped := {pid for pid, _ in living} - left - replaced:
        lines.append(f"the order to recycle {min(dropped)} was dropped, by a new config or with the saved state")
    return Answer(lines, sorted(left), failed or bool(dropped), asked.pool)


def _what_each_waits_for(pool: Pool, pids: set[int], places: list[Place]) -> list[str]:
    going = sorted(pid for pid in pids & pool.members.keys() if pool.members[pid].life.has_turn)
    waits = (wait for pid in sorted(pids) if (wait := pool.waits.of_member.get(pid)) and not wait.is_hold)
    return [
        *(f"waiting for worker {pid} to finish its work" for pid in going),
        *(f"waiting for a ready worker in the place of {one.worker}" for one in places if one.exited_at is not None),
        *dict.fromkeys(f"waiting, since {wait.why}" for wait in waits if wait.cause not in ("reading", "turn")),
    ]


def _needs_help(pool: Pool, pids: set[int], places: list[Place], step: Step) -> bool:
    """Whether these recycles need an operator. A hold on the pool is not enough: it may be about other workers."""
    holds = pool.waits.holds
    if any(wait.is_hold and wait.cause in _NEED_HELP for pid, wait in pool.waits.of_member.items() if pid in pids):
        return True
    if any(pool.members[pid].life.state is State.STUCK for pid in pids & pool.members.keys()):
        return True
    if "not_ready" in holds and any(place.failed for place in places):
        return True
    vacant = (place.vacant_since for place in places if place.vacant_since and place.tried_since is None)
    return "no_replacement" in holds and any(step.now >= since + pool.config.boot_time for since in vacant)


def _readiness(pool: Pool, waited: float, step: Step) -> Answer:
    """Wait for the pool's workers to get ready.

    After a server's reload or restart the old workers are gone, and no open place tracks their replacements.
    """
    config, staying = pool.config, [worker for worker in pool.workers() if not worker.leaving]
    unready = [worker for worker in staying if not worker.readiness.ready]
    if (staying and not unready) or config.max_unavailable.is_all:
        return Answer()
    boots_slowly = any(step.now > worker.process.started + config.boot_time for worker in unready)
    if boots_slowly or waited < 2 * config.boot_time:
        return Answer([f"waiting for the workers of {pool.name} to get ready"], pool=pool.name)
    return Answer([f"{pool.name}: new workers do not get ready. See the server's log for why"], failed=True)
