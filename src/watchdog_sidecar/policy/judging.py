"""Holds each process to its pool's rules, and notes its worst offence."""

from watchdog_sidecar.messages.events import Advice, Violated
from watchdog_sidecar.policy.futility import GROWN
from watchdog_sidecar.policy.gauges import GAUGES, Pending
from watchdog_sidecar.policy.jobs import job_offences
from watchdog_sidecar.policy.levels import Level, Offence
from watchdog_sidecar.policy.state import Node, Turn
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.units import show_size


def judge(node: Node, turn: Turn) -> None:
    if "rss" not in node.figures:
        return
    if node.role is Role.WORKER:
        _judge_worker(node, turn)
    elif node.role is Role.JOB:
        node.offence = _worst(job_offences(node, turn))
    else:
        _advise_on_exempt(node, turn)
    _keep_inspecting(node, turn)


def tell_violation(level: Level, whom: str, pool: str, pid: int, turn: Turn) -> None:
    if level.broken and not level.told:
        level.told = True
        message = f"{whom}: {Offence.of(level)} (action: log)" if level.rule.log_only else ""
        turn.events.append(Violated(pool, message, pid, level.rule.kind.reason))


def _worst(offences: list[Offence]) -> Offence | None:
    return max(offences, key=lambda offence: offence.severity) if offences else None


def _judge_worker(worker: Node, turn: Turn) -> None:
    pool, was_ready = worker.pool, worker.ready
    if not was_ready:
        _check_readiness(worker, turn)
    offences = job_offences(worker, turn)
    for level in worker.levels:
        kind = level.rule.kind
        try:
            value = GAUGES[kind.gauge](worker, level, turn)
        except Pending:
            pass
        else:
            turn.wake(worker.pid, level.look(value, turn.now, turn.interval))
            if worker.replaces and kind.is_memory and not level.rule.log_only:
                _note_birth_size(worker, level, turn)
        if level.broken:
            tell_violation(level, f"worker {worker.pid}", pool.name, worker.pid, turn)
            if not level.rule.log_only and (offence := Offence.of(level, pool.config.runaway)):
                offences.append(offence)
        if kind.needs_report and not worker.report:
            _miss_counter_file(worker, kind.key, turn)
    if pool.budget.victim is worker and pool.budget.offence:
        offences.append(pool.budget.offence)

    pool.spared.pop(worker.pid, None)
    offence = _worst([offence for offence in offences if not _futile(worker, offence, turn)])
    if offence and not worker.offence:
        worker.offending_since = turn.now
    worker.offence = offence
    if worker.group:
        if offence and not worker.stop:
            worker.group.offenders[worker.pid] = worker
        else:
            worker.group.offenders.pop(worker.pid, None)


def _check_readiness(worker: Node, turn: Turn) -> None:
    config, report = worker.pool.config, worker.report
    sign = True if report and report.jobs else report.ready if report else None
    if sign is None and config.runtime:
        kin = turn.census.evidence.kin(worker.process, Role.MASTER if worker.place.master else None)
        if config.runtime.inspects and not kin.inspected:
            return
        sign = config.runtime.booted(kin)
    overdue = turn.passed(worker.pid, worker.process.started + config.boot_time)
    worker.booting = sign is False
    if sign or (sign is None and overdue):
        worker.ready_at, worker.fresh_rss = turn.now, worker.rss
    elif overdue and worker.fresh_rss is None:
        worker.fresh_rss = worker.rss  # so that one that never gets ready can still be seen to grow on


def _note_birth_size(worker: Node, level: Level, turn: Turn) -> None:
    """A replacement that is over a memory limit before or on becoming ready shows that recycling is futile."""
    key = level.rule.kind.key
    if f"born {key}" in worker.said:
        return
    if level.exceeded_by(level.value):
        worker.born_over += (key,)
        worker.pool.futility.strike(key, turn.now)
    elif worker.ready and level.value is not None:
        worker.pool.futility.clear(key)
    else:
        return
    worker.first_time(f"born {key}")


def _futile(worker: Node, offence: Offence, turn: Turn) -> bool:
    kind, futility = offence.rule.kind, worker.pool.futility
    if kind.reason == "no_jobs":
        no_better = worker.report is not None and worker.report.jobs == 0
    elif kind.is_memory and kind.scope != "job":
        largest = max(node.rss or 0 for node in (worker, *worker.members))
        no_better = not worker.fresh_rss or largest < worker.fresh_rss * GROWN
        if kind.scope == "worker" and worker.replaces and f"born {kind.key}" in worker.said:
            no_better = no_better and kind.key in worker.born_over
    else:
        return False
    shows_later = kind.scope == "pool" or kind.reason == "no_jobs"
    if no_better and shows_later and worker.replaces and worker.first_time(f"born {kind.key}"):
        futility.strike(kind.key, turn.now)
    if not no_better or turn.passed(worker.pid, futility.until(kind.key)):
        return False
    if not worker.stop:
        worker.pool.spared[worker.pid] = offence
    return True


def _miss_counter_file(worker: Node, key: str, turn: Turn) -> None:
    config = worker.pool.config
    patience = max(worker.process.started + config.boot_time, worker.seen_at + turn.interval)
    if turn.passed(worker.pid, patience) and worker.first_time("no_counter_file"):
        mend = config.adapter_advice
        message = (
            f"{key} cannot apply: worker {worker.pid} has no counter file. {mend}; it must be able to write "
            "to the watchdog's counter_dir (in a pod, mount one volume there in both containers)"
        )
        worker.pool.problem(turn, "no_counter_file", message)


def _advise_on_exempt(node: Node, turn: Turn) -> None:
    config = node.pool.config
    if node.role not in (Role.MASTER, Role.WRAPPER, Role.CHILD) or not node.rss:
        return
    for rule in config.rules:
        if rule.kind.key != "max_rss" or rule.percent or node.rss <= rule.high:
            continue
        if node.role is Role.CHILD:
            mend = "" if rule.descendants else "Set `descendants: true` on the rule to charge it to its worker"
        else:
            mend = "max_pool_memory counts it" + ("" if config.runtime else "; `select: top` makes it the worker")
        if mend and node.pool.first_time(f"exempt {node.role.value}"):
            message = (
                f"{node.role.value} {node.pid} is at {show_size(node.rss)}, above max_rss "
                f"{show_size(rule.high)}, which applies to workers only. {mend}"
            )
            turn.events.append(Advice(node.pool.name, message))


def _keep_inspecting(node: Node, turn: Turn) -> None:
    config = node.pool.config
    inspects = config.runtime and config.runtime.inspects
    still_unsure = node.role is Role.UNSURE and (not inspects or "inspection" in node.read_at)
    if still_unsure and turn.passed(node.pid, node.process.started + config.boot_time):
        node.pool.unsure.add(node.pid)
    if not inspects:
        return
    age = turn.now - node.process.started
    if node.role is Role.WORKER:
        wanted = not node.ready and not (node.report and node.report.ready is not None)
    else:  # a worker can look like a helper until it has set itself up
        wanted = node.role is Role.UNSURE or (node.role is Role.HELPER and not node.owner and age < 300)
    last = node.read_at.get("inspection")
    if wanted and (last is None or turn.passed(node.pid, last + 0.05 + (last - node.process.started) / 10)):
        node.ask("inspection", turn)
