"""The memory of a whole pool, shared pages counted once."""

from math import inf

from watchdog_sidecar.policy.gauges import SMAPS_SECONDS_PER_BYTE, smaps_period
from watchdog_sidecar.policy.judging import tell_violation
from watchdog_sidecar.policy.levels import Level, Offence
from watchdog_sidecar.policy.state import Node, Pool, Turn
from watchdog_sidecar.runtimes.model import Role


class Budget:
    def __init__(self) -> None:
        self.levels: tuple[Level, ...] = ()
        self.rss_total = 0
        self.total: int | None = None  # measured only while RSS does not prove the limits safe
        self.headroom = inf
        self.victim: Node | None = None
        self.offence: Offence | None = None
        self._sweep: list[Node] | None = None  # under way
        self._swept_at = -inf
        self._void = False

    def void(self) -> None:
        """A process has gone, so no verdict stands until the rest are measured again."""
        if any(level.broken for level in self.levels) or self._sweep:
            self._void = True

    def judge(self, pool: Pool, turn: Turn) -> list[Node]:
        """Pick the victim, if any. Returns the workers whose verdict this changes."""
        before, offence_before = self.victim, self.offence
        value = self._measure(pool, turn)
        for level in self.levels:
            if self._void:
                level.forget()
            else:
                turn.wake(pool.name, level.look(value, turn.now, turn.interval))
                level.told &= level.broken
                tell_violation(level, "the pool", pool.name, 0, turn)
                if value is not None and not level.exceeded_by(value) and _at_strength(pool):
                    pool.futility.clear(level.rule.kind.key)
        acting = (Offence.of(level, pool.config.runaway) for level in self.levels if not level.rule.log_only)
        self.offence = max(filter(None, acting), key=lambda offence: offence.severity, default=None)
        self.victim = self._choose(pool, self.offence) if self.offence else None
        changed = before is not self.victim or offence_before != self.offence
        return [node for node in (before, self.victim) if node and changed]

    def _measure(self, pool: Pool, turn: Turn) -> float | None:
        if not any(level.exceeded_by(self.rss_total) for level in self.levels):
            self.total, self._sweep, self._void = None, None, False
            self._note_headroom(self.rss_total)
            return self.rss_total
        nodes = [node for node in pool.nodes.values() if node.role is not Role.PROTECTED]
        if self._sweep is not None and not any("smaps" in node.asked for node in self._sweep):
            # Pages that a process shared are charged to the others as it exits, which can count them twice.
            self._void = not all(pool.nodes.get(node.pid) is node for node in self._sweep)
            readings = [node.figures["smaps"] for node in self._sweep if node.figures.get("smaps")]
            self.total = sum(smaps.pss for smaps in readings) if readings else None
            self._sweep, self._swept_at = None, turn.now
        estimate = sum(map(_estimate, nodes))
        self._note_headroom(estimate)
        if self._sweep is None:
            altered = any(level.exceeded_by(estimate) != level.exceeded_by(self.total) for level in self.levels)
            if self._void or self._swept_at == -inf or (altered and self.total is not None):
                pause = max(0.02, 10 * self.rss_total * SMAPS_SECONDS_PER_BYTE)
            else:
                pause = min(level.rule.every or smaps_period(pool, turn.interval) for level in self.levels)
            if turn.passed(pool.name, self._swept_at + pause):
                self._sweep = nodes
                for node in nodes:
                    node.ask("smaps", turn)
        return self.total

    def _note_headroom(self, used: float) -> None:
        limits = (level.limit for level in self.levels if level.limit)
        self.headroom = min((limit - used for limit in limits if limit >= used), default=inf)

    def _choose(self, pool: Pool, offence: Offence) -> Node | None:
        workers = pool.workers()
        if offence.is_hard:
            dying = any(node.stop and node.stop.killed and not node.stop.stuck for node in pool.nodes.values())
            workers = [] if dying else [worker for worker in workers if not (worker.stop and worker.stop.killed)]
        elif stopping := [worker for worker in workers if worker.stop and not worker.stop.stuck]:
            workers = stopping  # the memory that they will free may be enough
        else:
            workers = [worker for worker in workers if not worker.stop]
        return max(workers, key=lambda worker: sum(map(_estimate, (worker, *worker.members))), default=None)


def _estimate(node: Node) -> int:
    smaps, rss = node.figures.get("smaps"), node.rss or 0
    return max(smaps.pss + rss - smaps.rss, 0) if smaps else rss


def _at_strength(pool: Pool) -> bool:
    return not any(group.slots for group in pool.groups.values())
