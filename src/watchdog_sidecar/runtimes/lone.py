"""Tells a web server that is one process from a master that has the same command line."""

import re

from watchdog_sidecar.runtimes.model import Evidence

EVENT_LOOP = re.compile(r"\[eventpoll\]")  # the `marker` that `serves` needs
UNSURE_ADVICE = "If it is still starting, raise boot_time. If not, start the server with `watchdog exec -- COMMAND`"


def serves(seen: Evidence) -> bool | None:
    """Whether the process serves: it has a TERM handler and runs an event loop. A master runs no event loop."""
    return seen.catches("TERM") and seen.inspection.marker_mtimes != () if seen.inspection else None
