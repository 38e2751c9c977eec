"""What unicorn and puma share."""

from watchdog_sidecar.runtimes.model import Adapter

RACK_ADAPTER = Adapter("rack", is_shared=True)
