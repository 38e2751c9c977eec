"""A close look at one process, for its runtime."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Inspection:
    """What tells a runtime's workers from its helpers, and booted ones from booting ones."""

    files: Mapping[int, str]  # descriptor -> what it is open on; read only for a runtime with a `marker`
    marker_mtimes: tuple[float, ...] | None  # of the open files that match it; None where not permitted
    caught: frozenset[str]  # signals with a handler: "TERM" and so on
    ignored: frozenset[str]
    threads: int
    marker_modes: tuple[int, ...] = ()  # the permission bits of the files in `marker_mtimes`
