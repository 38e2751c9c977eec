"""Notes on disk that a master has a spare worker, which a restarted watchdog must retire."""

import os
from contextlib import suppress
from pathlib import Path

from watchdog_sidecar.host.files import read_small
from watchdog_sidecar.messages.readings import Identity, SurgeNote


def load_notes(folder: str) -> list[SurgeNote]:
    notes = []
    for path in Path(folder).glob("*.surge"):
        with suppress(OSError, ValueError):
            status, content = read_small(str(path), 256)
            start, workers, lowered, newest, *others = map(int, (content or b"").split())
            if status.st_uid == os.geteuid():
                notes.append(SurgeNote((int(path.stem), start), workers, bool(lowered), newest, *others[:1]))
    return notes


def keep_note(folder: str, master: Identity, note: SurgeNote | None) -> None:
    path, draft = Path(folder, f"{master[0]}.surge"), Path(folder, f"{master[0]}.draft")
    if note is None:
        path.unlink(missing_ok=True)
        return
    draft.unlink(missing_ok=True)
    with draft.open("x") as file:
        others = f" {note.other_spares}" if note.other_spares else ""
        file.write(f"{master[1]} {note.workers} {note.lowered:d} {note.newest}{others}\n")
    draft.replace(path)
