"""What writers and readers of counter files agree on (docs/counter-file.md)."""

import os
import sys

# /dev/shm is memory, is shared by the containers of a pod, and is not hidden by systemd's PrivateTmp.
DEFAULT_COUNTER_DIR = "/dev/shm/watchdog-sidecar" if sys.platform == "linux" else "/tmp/watchdog-sidecar"
MAX_FILE_BYTES = 4096
# Beside a counter file, with one of these before its name: its worker's answers, and the watchdog's word that the
# worker need not look for leaks.
ANSWERS, NO_SAMPLING = ".answers-", ".no-sampling-"
MAX_ANSWERS_BYTES = 2**20
MAX_NAME_CHARS = 80
MAX_SUSPECTS = 3
# The signals on which an adapter may listen for the watchdog. On Linux they are real-time signals, clear of both ends
# of that range, which C libraries, systemd, Java and emulators use. macOS has none, and nothing there sends its EMT.
SPARE_SIGNALS = range(50, 58) if sys.platform == "linux" else range(7, 8)
# Node cannot trap those, so its adapter listens on STKFLT and PWR, which Linux never sends to a worker.
NODE_SIGNALS = 16, 30
_LIBRARY_FOLDERS = ("/lib/python3", "/lib64/python3", "-packages/", "/lib/ruby/", "/gems/", "/rubygems")


def counter_dir() -> str:
    return os.environ.get("WATCHDOG_COUNTER_DIR") or DEFAULT_COUNTER_DIR


def beside(counter_file: str, kind: str) -> str:
    folder, name = os.path.split(counter_file)
    return os.path.join(folder, kind + name)


def is_library(file: str) -> bool:
    """Whether a file of code is the interpreter's or an installed package's, and not the app's own."""
    return file.startswith("<") or any(folder in file for folder in _LIBRARY_FOLDERS)


def make_counter_dir(path: str) -> None:
    """Create the folder so that workers of every user can write to it, like /tmp."""
    try:
        os.makedirs(path)
    except FileExistsError:
        return
    os.chmod(path, 0o1777)
