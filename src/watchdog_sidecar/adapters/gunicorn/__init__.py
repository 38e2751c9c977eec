"""The gunicorn adapter (docs/runtimes/gunicorn.md). Importing it turns it on, in either of these ways:

    gunicorn -c python:watchdog_sidecar.adapters.gunicorn ...
    import watchdog_sidecar.adapters.gunicorn    # anywhere in an existing config file

It takes none of gunicorn's hooks, so the config's own keep running. gunicorn reads the names in this module
as settings: no name here, a submodule's included, may be that of a setting.
"""

import os
import runpy
import sys
from typing import Any

from gunicorn.app.base import Application
from gunicorn.config import Config, get_default_config_file

from watchdog_sidecar.adapters.gunicorn import master
from watchdog_sidecar.adapters.gunicorn.master import gc_between_requests

__all__ = ["gc_between_requests"]

_get_config = Application.get_config_from_module_name


def _default_config() -> dict[str, Any]:
    path = get_default_config_file()
    names = runpy.run_path(path, run_name="__config__") if path else {}
    return {name: names[name] for name in names.keys() & Config().settings.keys()}


def _get_config_again(app: Any, module_name: str) -> Any:
    return _default_config() if module_name == __name__ else _get_config(app, module_name)


master.install()

# `-c` makes gunicorn skip ./gunicorn.conf.py, and turning the adapter on must not drop those settings.
if any(f"python:{__name__}" in word for word in [*sys.argv, os.environ.get("GUNICORN_CMD_ARGS", "")]):
    globals().update(_default_config())
    Application.get_config_from_module_name = _get_config_again  # for HUP
