"""What a config file or the loader calls. It imports the rest only once a server starts, since other programs
import gunicorn too."""

from functools import cache
from typing import Any

from gunicorn.arbiter import Arbiter


@cache
def attach() -> None:
    """Call once `gunicorn.arbiter` has been imported. Further calls do nothing."""
    stock_init = Arbiter.__init__

    def init(arbiter: Any, *arguments: Any, **keywords: Any) -> None:
        try:
            from watchdog_sidecar.adapters.gunicorn.master import wrap_arbiter

            wrap_arbiter()
        except Exception as error:  # some later gunicorn has moved what the adapter needs
            from watchdog_sidecar.adapters.whole import say_why

            say_why("gunicorn", f"it ran into {error!r}")
        stock_init(arbiter, *arguments, **keywords)

    Arbiter.__init__ = init
