"""The jobs that a worker's growth is charged to (docs/why.md#which-job-leaks)."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from watchdog_sidecar import protocol
from watchdog_sidecar.messages.readings import Report
from watchdog_sidecar.units import counted, show_size

_ENTRY = re.compile(r"(.+):([0-9]{1,18}):([0-9]{1,18})")


@dataclass(frozen=True, slots=True)
class Suspect:
    name: str
    kept: int
    jobs: int

    def __str__(self) -> str:
        return f"{self.name} kept {show_size(self.kept)} in {counted(self.jobs, 'job')}"


def suspects_in(report: Report | None) -> tuple[Suspect, ...]:
    """The suspects that a report lists, the worst first."""
    if not report or not report.kept:
        return ()
    entries = filter(None, map(_ENTRY.fullmatch, report.kept.split(",")[: protocol.MAX_SUSPECTS]))
    return worst_first(Suspect(unquote(one[1])[: protocol.MAX_NAME_CHARS], int(one[2]), int(one[3])) for one in entries)


def worst_first(found: Iterable[Suspect]) -> tuple[Suspect, ...]:
    """Add up the entries of each job name, and sort the names by the memory that they kept."""
    totals: dict[str, Suspect] = {}
    for one in found:
        so_far = totals.get(one.name, Suspect(one.name, 0, 0))
        totals[one.name] = Suspect(one.name, so_far.kept + one.kept, so_far.jobs + one.jobs)
    return tuple(sorted(totals.values(), key=lambda suspect: -suspect.kept)[: protocol.MAX_SUSPECTS])


def show_suspects(found: Sequence[Suspect]) -> str:
    return f"{'suspects' if len(found) > 1 else 'suspect'}: {', '.join(map(str, found))}"
