"""What a config file or the loader calls. It imports the rest only once a server starts, since other programs
import gunicorn too."""

import sys
from functools import cache
from typing import Any

from gunicorn.arbiter import Arbiter

# What the config that is being read has asked for. The master takes it from here.
requested: dict[str, float] = {}


def gc_between_requests(after_seconds: float = 10) -> None:
    """Make sync workers put off full garbage collections, and run one after this much request time."""
    if not isinstance(after_seconds, int | float) or after_seconds <= 0:
        raise ValueError(f"gc_between_requests takes a positive number of seconds, not {after_seconds!r}")
    requested["gc_after"] = after_seconds


@cache
def attach() -> None:
    """Call once `gunicorn.arbiter` has been imported. Further calls do nothing."""
    stock_init = Arbiter.__init__

    def init(arbiter: Any, *arguments: Any, **keywords: Any) -> None:
        try:
            from watchdog_sidecar.adapters.gunicorn.master import wrap_arbiter
        except ImportError as error:  # some later gunicorn has moved what the adapter needs
            print(f"watchdog-sidecar leaves this gunicorn as it is: {error}", file=sys.stderr)
        else:
            wrap_arbiter()
        stock_init(arbiter, *arguments, **keywords)

    Arbiter.__init__ = init
