"""The value that each worker rule compares with its limit. None is unknown, never zero."""

from collections.abc import Callable, Iterable
from math import ceil, log2

from watchdog_sidecar.config.rules import KINDS
from watchdog_sidecar.messages.readings import Figure, Smaps
from watchdog_sidecar.policy.levels import Level
from watchdog_sidecar.policy.state import Node, Pool, Turn

# Reading smaps takes the kernel about 11 ms per GB, and contends with the worker.
SMAPS_SECONDS_PER_BYTE = 0.011 / 1e9
_SMAPS_SHARE_OF_CORE = 0.005


class Pending(Exception):
    """A reading has been asked for. The level keeps its verdict until that arrives."""


def smaps_period(pool: Pool, interval: float) -> float:
    period = pool.budget.rss_total * SMAPS_SECONDS_PER_BYTE / _SMAPS_SHARE_OF_CORE
    return interval * 2.0 ** ceil(log2(max(period / interval, 1)))


def _await(nodes: Iterable[Node], figure: Figure, period: float, turn: Turn) -> None:
    if [node for node in nodes if not node.has_fresh(figure, period, turn)]:
        raise Pending


def _charged(worker: Node, level: Level) -> tuple[Node, ...]:
    return (worker, *worker.members) if level.rule.descendants else (worker,)


def _rss(worker: Node, level: Level, turn: Turn) -> float | None:
    rss = worker.rss
    if rss is None:
        return None
    if level.rule.descendants:
        rss += sum(member.rss or 0 for member in worker.members)
    if level.rule.swap:
        _await(_charged(worker, level), "swap", level.rule.every or turn.interval, turn)
        # Unreadable swap leaves a lower bound, which can prove a limit broken but never invents that.
        rss += sum(node.figures["swap"] or 0 for node in _charged(worker, level))
    return rss


def _proportional(pick: Callable[[Smaps], int]) -> Callable[[Node, Level, Turn], float | None]:
    def gauge(worker: Node, level: Level, turn: Turn) -> float | None:
        bound = _rss(worker, level, turn)
        if not level.exceeded_by(bound):
            return bound
        nodes = _charged(worker, level)
        _await(nodes, "smaps", level.rule.every or smaps_period(worker.pool, turn.interval), turn)
        if worker.figures["smaps"] is None:
            return None
        readings = [(node, node.figures["smaps"]) for node in nodes if node.figures["smaps"]]
        value = sum(pick(smaps) + smaps.swap_pss * level.rule.swap for _, smaps in readings)
        change = sum((node.rss or 0) - smaps.rss for node, smaps in readings)
        # RSS is cheap to follow. When its change would alter the verdict, do not wait for the next period.
        altered = level.exceeded_by(value + change) != level.exceeded_by(value)
        if altered and not level.rule.every and turn.passed(worker.pid, worker.read_at["smaps"] + turn.interval):
            for node in nodes:
                node.ask("smaps", turn)
        return value

    return gauge


def _counted(figure: Figure) -> Callable[[Node, Level, Turn], float | None]:
    def gauge(worker: Node, level: Level, turn: Turn) -> float | None:
        _await((worker,), figure, level.rule.every or turn.interval, turn)
        count: int | None = worker.figures[figure]
        return count

    return gauge


def _cpu(worker: Node, level: Level, turn: Turn) -> float | None:
    if not worker.ready:  # booting takes a whole core, however healthy the worker
        return None
    period = level.rule.every or turn.interval
    _await((worker,), "cpu_time", period, turn)
    used, at = worker.figures["cpu_time"], worker.read_at["cpu_time"]
    if used is None:
        return None
    if worker.cpu_mark is None:
        worker.cpu_mark = used, at
    elif at - worker.cpu_mark[1] >= period / 2:
        worker.cpu_percent = 100 * (used - worker.cpu_mark[0]) / (at - worker.cpu_mark[1])
        worker.cpu_mark = used, at
    return worker.cpu_percent


def time_since(start: float, node: Node, level: Level, turn: Turn) -> float:
    if level.limit is not None:
        turn.passed(node.pid, start + level.limit)
    return turn.now - start


def _no_jobs(worker: Node, level: Level, turn: Turn) -> float | None:
    if not worker.figures.get("report") or worker.booting:
        return None
    return time_since(worker.progress_at, worker, level, turn)


def _hard_or_soft_rss(worker: Node, level: Level, turn: Turn) -> float | None:
    rss = _rss(worker, level, turn)
    if rss is not None and level.rule.kind is KINDS["hard_rss"]:
        return max([rss, *(job.rss or 0 for job in worker.job_processes)])
    return rss


GAUGES: dict[str, Callable[[Node, Level, Turn], float | None]] = {
    "rss": _hard_or_soft_rss,
    "pss": _proportional(lambda smaps: smaps.pss),
    "uss": _proportional(lambda smaps: smaps.uss),
    "age": lambda worker, level, turn: time_since(worker.process.started, worker, level, turn),
    "jobs": lambda worker, level, turn: worker.report.jobs if worker.report else None,
    "cpu": _cpu,
    "fds": _counted("fds"),
    "threads": _counted("threads"),
    "growth": lambda worker, level, turn: (
        worker.rss / worker.fresh_rss if worker.ready and worker.rss and worker.fresh_rss else None
    ),
    "no_jobs": _no_jobs,
}
