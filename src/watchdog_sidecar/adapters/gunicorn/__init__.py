"""The gunicorn adapter (docs/runtimes/web.md). `watchdog exec` turns it on, and so does importing it:

    gunicorn -c python:watchdog_sidecar.adapters.gunicorn ...
    import watchdog_sidecar.adapters.gunicorn    # anywhere in an existing config file

It takes none of gunicorn's hooks, so the config's own keep running. gunicorn reads the names in this module
as settings: no name here, a submodule's included, may be that of a setting.
"""

import os
import sys

from watchdog_sidecar.adapters.gunicorn.entry import attach
from watchdog_sidecar.adapters.gunicorn.options import gc_between_requests

__all__ = ["attach", "gc_between_requests"]

attach()

if any(f"python:{__name__}" in word for word in [*sys.argv, os.environ.get("GUNICORN_CMD_ARGS", "")]):
    from watchdog_sidecar.adapters.gunicorn.default_config import stand_in_for_default_config

    stand_in_for_default_config(sys.modules[__name__])
