"""A /proc in a folder. Its pids are above any that a kernel gives out, so no signal can reach anyone."""

import os
import shutil
import time

from watchdog_sidecar.host.procfs import PAGE, TICKS, Procfs

FIRST_PID = 2**22 + 1


class FakeProc:
    def __init__(self, folder):
        self.root = folder / "proc"
        self.write("meminfo", "MemTotal:        8388608 kB\n")
        self.source = Procfs(str(self.root))

    def write(self, name, content):
        path = self.root / str(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def add(self, pid, cmdline=b"app\0", *, name=b"app", state="S", flags=0, age=100, rss=2**20, status=""):
        start = round((time.clock_gettime(time.CLOCK_BOOTTIME) - age) * TICKS)
        fields = [state, 1, pid, pid, 0, -1, flags, *[0] * 10, 1, 0, start, *[0] * 15, 17, *[0] * 14]
        self.write(f"{pid}/stat", b"%d (%b) %b\n" % (pid, name, " ".join(map(str, fields)).encode()))
        self.write(f"{pid}/cmdline", cmdline)
        self.write(f"{pid}/statm", f"9999 {rss // PAGE} 0 0 0 0 0\n")
        self.write(
            f"{pid}/status", f"Name:\tapp\nUid:\t{os.getuid()}\t{os.geteuid()}\t0\t0\nGid:\t0\t0\t0\t0\n{status}"
        )
        return self.source.describe(pid, ())

    def remove(self, pid):
        shutil.rmtree(self.root / str(pid))
