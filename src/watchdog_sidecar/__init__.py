"""Recycles leaking, hung and old workers. Inside a worker, `job` reports to the watchdog."""

__all__ = ["job"]
__version__ = "0.3.0"

# `watchdog exec` and processes that are no workers import this package too, so `job` is loaded on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from watchdog_sidecar.adapters.job import job
else:

    def __getattr__(name):
        if name != "job":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from watchdog_sidecar.adapters.job import job

        globals()["job"] = job
        return job
