"""The watchdog's side of asking an adapter for something (docs/counter-file.md)."""

import re

from watchdog_sidecar.protocol import NODE_SIGNALS, SPARE_SIGNALS


def drain_signal(asks: str, in_place_of: str) -> int | None:
    """The signal that asks for a drain, going by the `asks` field of a report."""
    if in_place_of == "KILL":  # nothing that a worker writes may replace KILL
        return None
    return _signal_in(asks, rf"drain:([0-9]{{1,2}}):{in_place_of}")


def signal_for(request: str, asks: str) -> int | None:
    return _signal_in(asks, rf"{request}:([0-9]{{1,2}})")


def _signal_in(asks: str, entry: str) -> int | None:
    found = re.search(rf"(?:^|,){entry}(?:,|$)", asks)
    return int(found[1]) if found and int(found[1]) in (*SPARE_SIGNALS, *NODE_SIGNALS) else None


def listens(pid: int, number: int) -> bool:
    """Whether the process has a handler for the signal. Without one, a spare signal would end it at once.

    If /proc cannot tell, the worker's own report is trusted.
    """
    try:
        with open(f"/proc/{pid}/status", "rb") as status:
            caught = status.read().partition(b"\nSigCgt:")[2].split()
    except (FileNotFoundError, PermissionError):
        return True
    return not caught or bool(int(caught[0], 16) >> (number - 1) & 1)
