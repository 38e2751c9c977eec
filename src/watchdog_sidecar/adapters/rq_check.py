"""Whether the adapter knows the RQ that is installed."""

from rq.version import VERSION

from watchdog_sidecar.adapters.relied_on import RELIED_ON
from watchdog_sidecar.adapters.versions import unknown_version
from watchdog_sidecar.adapters.whole import lacking

WHY_NOT = (
    unknown_version("RQ", VERSION, oldest=(1, 16), too_new=(4, 0))
    or lacking(RELIED_ON["rq"])
    or (lacking(RELIED_ON["rq 1.16"]) and lacking(RELIED_ON["rq 3"]))  # RQ 2 has the one or the other
)
