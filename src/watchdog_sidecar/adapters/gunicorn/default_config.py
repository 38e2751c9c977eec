"""`-c` makes gunicorn skip ./gunicorn.conf.py, and naming the adapter there must not drop those settings."""

import runpy
import sys
from types import ModuleType
from typing import Any

from gunicorn.config import Config, get_default_config_file


def _default_settings() -> dict[str, Any]:
    path = get_default_config_file()
    names = runpy.run_path(path, run_name="__config__") if path else {}
    return {name: names[name] for name in names.keys() & Config().settings.keys()}


def stand_in_for_default_config(adapter: ModuleType) -> None:
    """Make `-c python:ADAPTER` give the settings of the default file, at the start and after each HUP."""
    base = sys.modules.get("gunicorn.app.base")

    def redirect() -> None:
        application = sys.modules["gunicorn.app.base"].Application
        stock = application.get_config_from_module_name
        application.get_config_from_module_name = lambda app, name: (
            _default_settings() if name == adapter.__name__ else stock(app, name)
        )

    if hasattr(base, "Application"):  # gunicorn is importing the adapter as its config, and will read its names
        vars(adapter).update(_default_settings())
        redirect()
        return

    # `watchdog exec` imported the adapter before `Application` exists. Wait until the command line is parsed.
    stock_parser = Config.parser

    def parser(config: Any) -> Any:
        Config.parser = stock_parser
        redirect()
        return stock_parser(config)

    Config.parser = parser
