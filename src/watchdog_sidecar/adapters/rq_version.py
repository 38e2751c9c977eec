"""Whether the adapter knows the RQ that is installed."""

from rq.version import VERSION

from watchdog_sidecar.adapters.versions import is_known

KNOWN_VERSION = is_known(VERSION, oldest=(1, 16), too_new=(4, 0))
