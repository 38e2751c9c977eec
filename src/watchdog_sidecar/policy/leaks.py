"""Which jobs a worker's growth is charged to: reads the `kept` field of its report (docs/leaks.md)."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from watchdog_sidecar import protocol
from watchdog_sidecar.policy.state import Node
from watchdog_sidecar.units import counted, show_size

_ENTRY = re.compile(r"(.+):([0-9]{1,18}):([0-9]{1,18})")


class Suspect(NamedTuple):
    name: str
    kept: int
    jobs: int

    def __str__(self) -> str:
        return f"{self.name} kept {show_size(self.kept)} in {counted(self.jobs, 'job')}"


def suspects(node: Node) -> list[Suspect]:
    """The worst first."""
    entries = node.report.kept.split(",")[: protocol.MAX_SUSPECTS] if node.report else ()
    found = (
        Suspect(unquote(entry[1])[: protocol.MAX_NAME_CHARS], int(entry[2]), int(entry[3]))
        for entry in map(_ENTRY.fullmatch, entries)
        if entry
    )
    return worst_first(list(found))


def worst_first(found: Sequence[Suspect]) -> list[Suspect]:
    """Adds up the entries of each name."""
    totals: dict[str, Suspect] = {}
    for name, kept, jobs in found:
        so_far = totals.get(name, Suspect(name, 0, 0))
        totals[name] = Suspect(name, so_far.kept + kept, so_far.jobs + jobs)
    return sorted(totals.values(), key=lambda suspect: -suspect.kept)[: protocol.MAX_SUSPECTS]


def show_suspects(found: Sequence[Suspect]) -> str:
    return f"suspect{'s' * (len(found) > 1)}: {', '.join(map(str, found))}"


def suspects_note(node: Node) -> str:
    found = suspects(node)
    return f"; {show_suspects(found)}" if found else ""
