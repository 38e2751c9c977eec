"""The table of runtimes: how each one's processes are recognised and safely stopped."""

from watchdog_sidecar.config.runtimes.queues import QUEUE_RUNTIMES
from watchdog_sidecar.config.runtimes.web import WEB_RUNTIMES

RUNTIMES = {runtime.name: runtime for runtime in (*WEB_RUNTIMES, *QUEUE_RUNTIMES)}
