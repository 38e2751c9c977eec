"""Mistakes in a pod's spec that would leave the watchdog blind or unreachable."""

import os
from collections.abc import Iterator

from watchdog_sidecar.config.model import Config


def pod_mends(config: Config) -> Iterator[str]:
    if "KUBERNETES_SERVICE_HOST" in os.environ and os.getpid() == 1:
        yield "this container sees no other's processes. Set `shareProcessNamespace: true` on the pod"
