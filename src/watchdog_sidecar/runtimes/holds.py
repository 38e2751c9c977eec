"""The hold of a runtime whose workers are safe to stop only through its adapter."""

from dataclasses import replace

from watchdog_sidecar.runtimes.model import RELOAD, STOP, Adapter, Hold, StopPlan, Worker, when_booted


def unless_adapted(worker: Worker, adapter: Adapter, risk: str) -> Hold | None:
    if worker.has_adapter:
        return None
    if worker.seen.adapter == adapter.name:  # it is loaded, so the usual advice would not help
        advice = "The adapter does not know this version or worker class. Use one that docs/adapters.md lists"
        return Hold("unsafe", f"{risk}. {advice}")
    return adapter.missing(risk)


def held_note(adapter: Adapter, risk: str) -> tuple[str, str]:
    """The row that `watchdog check` has for that hold."""
    return "without the adapter", f"{risk}, so graceful recycles are held. {adapter.advice}"


def adapted_or_reloaded(worker: Worker, adapter: Adapter, risk: str) -> StopPlan:
    """For a server whose master exits when a worker without the adapter does."""
    hold = unless_adapted(worker, adapter, risk)
    if worker.has_adapter or not worker.has_master:
        return when_booted(worker, STOP, hold)
    return replace(when_booted(worker, RELOAD, hold), outwaits_runaway=True)
