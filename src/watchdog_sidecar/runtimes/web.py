"""What the runtimes of web servers share."""

from watchdog_sidecar.messages.inspection import Serving
from watchdog_sidecar.messages.readings import CLOCK_SLACK
from watchdog_sidecar.runtimes.model import Evidence


def serving(seen: Evidence) -> Serving:
    return seen.inspection.serving if seen.inspection else Serving()


def changed_code(seen: Evidence) -> str | None:
    """An app file that has changed since this worker started. A replacement would be the first to load that code."""
    newest = serving(seen).newest_code
    return newest[1] if newest and newest[0] > seen.process.started + CLOCK_SLACK else None


def number(seen: Evidence, option: str, default: int) -> int:
    value = (serving(seen).options or {}).get(option, "")
    return int(value) if value.isdecimal() and len(value) < 10 else default


def is_on(seen: Evidence, *options: str) -> bool:
    settings = serving(seen).options or {}
    return any(settings.get(option, "off").lower() not in ("false", "0", "no", "off") for option in options)
