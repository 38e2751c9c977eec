"""Recycles leaking, hung and old workers. Inside a worker, `job` reports to the watchdog."""

from watchdog_sidecar.adapters.reporter import job

__all__ = ["job"]
__version__ = "0.1.0"
