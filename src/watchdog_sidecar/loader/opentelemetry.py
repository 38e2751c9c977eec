"""`opentelemetry-instrument` puts its own `sitecustomize` first, which runs no other. The loader's does."""

import os
import sys
from typing import Any

from watchdog_sidecar.loader.launch import with_loaders


def attach() -> None:
    wrapper: Any = sys.modules["opentelemetry.instrumentation.auto_instrumentation"]
    wrapper.execl = lambda program, *arguments: os.execve(program, arguments, with_loaders(dict(os.environ)))
