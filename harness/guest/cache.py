"""Keeps what is slow to build in .tools/guest, which may be deleted at any time between runs."""

import fcntl
import hashlib
import shutil

from harness.contrib import ROOT

CACHE = ROOT / ".tools/guest"


def cached(name, inputs, build):
    """The folder that `build(folder)` filled, now or in an earlier run with the same `inputs`."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = CACHE.resolve() / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            build(unfinished)
            unfinished.rename(folder)
    return folder
