"""What about this machine limits the watchdog, each with what to do about it."""

import os
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from watchdog_sidecar import protocol
from watchdog_sidecar.config.model import Config
from watchdog_sidecar.host.mounts import read_mounts
from watchdog_sidecar.host.signals import has_pidfd

_ENOUGH_DESCRIPTORS = 1024


class Unfit(Exception):
    """The watchdog cannot run here."""


def prepare() -> None:
    if sys.platform == "linux" and os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise Unfit("/proc is missing or belongs to another PID namespace, so its pids are not ours. Mount a new one")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def shortcomings(config: Config, proc: str = "/proc") -> Iterator[str]:
    if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < _ENOUGH_DESCRIPTORS:
        yield f"only {limit} descriptors may be open, so looks at workers cost more. Raise `ulimit -n` or LimitNOFILE"
    if sys.platform == "linux":
        yield from _of_linux(config, Path(proc))
    if trouble := _counter_dir_trouble(config.counter_dir):
        yield f"counter_dir {config.counter_dir} {trouble}, so workers may be unable to report. Other rules still apply"


def _of_linux(config: Config, proc: Path) -> Iterator[str]:
    if not has_pidfd():
        yield "no pidfd here (Linux 5.3 has it), so signals go by pid, just after a check of the start time"
    gauges = {rule.kind.gauge for pool in config.pools for rule in pool.rules}
    if gauges & {"pss", "uss", "pool memory"} and not (proc / "self/smaps_rollup").exists():
        yield "no smaps_rollup here (Linux 4.14 has it), so PSS and USS come from the slower smaps"
    with suppress(OSError):
        mounts = [mount for mount in read_mounts(proc / "self") if str(mount.point) == "/proc"]
        if mounts and any(re.match("hidepid=(?!0|off)", option) for option in mounts[-1].options) and os.geteuid():
            yield "/proc is mounted with hidepid, so only this user's processes are seen. Run as the workers' user"


def _counter_dir_trouble(folder: str) -> str | None:
    try:
        protocol.make_counter_dir(folder)
        os.listdir(folder)
        space = os.statvfs(folder)
    except OSError as error:
        return f"cannot be used ({error.strerror})"
    if space.f_flag & os.ST_RDONLY:
        return "is read-only"
    return "is full" if space.f_blocks and space.f_bavail * space.f_frsize < protocol.MAX_FILE_BYTES else None
