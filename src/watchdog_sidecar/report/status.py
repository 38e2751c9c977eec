"""What a running watchdog says of itself."""

from watchdog_sidecar.policy.engine import Policy
from watchdog_sidecar.policy.events import Event
from watchdog_sidecar.report.server import Routes


class Status:
    def __init__(self, policy: Policy) -> None:
        self.routes: Routes = {}

    def take(self, event: Event) -> None: ...

    def sample(self, now: float) -> None: ...
