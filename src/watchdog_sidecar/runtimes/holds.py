"""The hold of a runtime whose workers are safe to stop only through its adapter."""

from dataclasses import replace

from watchdog_sidecar.runtimes.model import RELOAD, STOP, Adapter, Hold, StopPlan, Worker, when_booted
from watchdog_sidecar.steps import KILL


def unless_adapted(worker: Worker, adapter: Adapter, risk: str) -> Hold | None:
    if worker.has_adapter:
        return None
    if worker.seen.adapter == adapter.name:  # the adapter is loaded, so advice to load it would not help
        advice = "The adapter does not know this version or worker class. Use one that docs/adapters.md lists"
        return Hold("unsafe", f"{risk}. {advice}")
    return adapter.missing(risk)


def held_note(adapter: Adapter, risk: str) -> tuple[str, str]:
    """The row that `watchdog check` prints about the hold of `unless_adapted`."""
    return "without the adapter", f"{risk}, so graceful recycles are held. {adapter.advice}"


def adapted_or_reloaded(worker: Worker, adapter: Adapter, risk: str) -> StopPlan:
    """The stop plan for a server whose master exits when a worker does, unless the worker has the adapter."""
    hold = unless_adapted(worker, adapter, risk)
    # An adapter that takes no questions is from an earlier release. Its master would not survive a worker's KILL.
    if not worker.has_master or (worker.has_adapter and worker.report and worker.report.asks):
        return when_booted(worker, STOP, hold)
    steps = tuple(step for step in (STOP if worker.has_adapter else RELOAD) if step != KILL)
    return replace(when_booted(worker, steps, hold), outwaits_runaway=not worker.has_adapter)
