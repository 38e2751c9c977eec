"""How soon to look at a process again: sooner as its headroom shrinks and as it grows."""

from math import ceil, inf, log2

from watchdog_sidecar.messages.actions import Watch
from watchdog_sidecar.policy.state import Node, Turn
from watchdog_sidecar.runtimes.model import Role

# A steady worker is looked at often enough to catch a sudden leak of this many bytes a second...
SUDDEN_LEAK = 200e6
# ...but no more often than this, since workers can sit just below their limit for days.
STEADY_FLOOR = 1 / 8
GROWING_FLOOR = 1 / 128


def schedule(node: Node, turn: Turn) -> None:
    headroom, jobs_left = _headroom(node), _jobs_left(node)
    steady = max(headroom / SUDDEN_LEAK, STEADY_FLOOR)
    if node.stop or node.booting or (node.report and jobs_left < inf and not node.report.jobs):
        steady = min(steady, 2 * STEADY_FLOOR if node.stop or node.ready else STEADY_FLOOR / 2)
    wanted = steady
    for figure, left, rate in (("rss", headroom, node.rss_rate), ("report", jobs_left, node.job_rate)):
        # Half the time that it would take to reach the limit, for as long as the figure keeps moving.
        if rate > 0 and (soon := max(left / rate / 2, GROWING_FLOOR)) < min(wanted, turn.interval):
            moved_at = node.read_at["rss" if figure == "rss" else "report"]
            if not turn.passed(node.pid, moved_at + max(4 * soon, STEADY_FLOOR)):
                wanted = soon
    # Halves of the interval, so that all processes that are due share one wake-up.
    period = turn.interval / 2 ** ceil(log2(turn.interval / wanted) - 0.01) if wanted < turn.interval else turn.interval
    if period != node.period:
        node.period = period
        reporter = node.owner if node.role is Role.JOB else node if node.role is Role.WORKER else None
        turn.actions.append(Watch(node.process, period, reporter.process if reporter else None))


def _headroom(node: Node) -> float:
    levels = [*node.levels, *node.job_levels]
    if node.owner:
        levels += (level for level in node.owner.levels if level.rule.descendants or node.role is Role.JOB)
    least = node.pool.budget.headroom
    for level in levels:
        if level.rule.kind.is_memory and level.limit and level.value is not None and not level.rule.every:
            left = level.limit - level.value
            least = min(least, left) if left >= 0 else least
    return least


def _jobs_left(node: Node) -> float:
    for level in node.levels:
        if level.rule.kind.gauge == "jobs" and level.limit and not level.broken and not level.rule.log_only:
            return level.limit - (level.value or 0)
    return inf
