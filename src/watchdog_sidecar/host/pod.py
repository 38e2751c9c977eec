"""Mistakes in a pod's spec that would leave the watchdog blind or unreachable."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from time import monotonic

from watchdog_sidecar import protocol
from watchdog_sidecar.config.model import Config, show_address
from watchdog_sidecar.host.mounts import read_mounts

# A sidecar starts before the app, so at first only other sidecars are there to compare with.
_APP_EXPECTED_AT = monotonic() + 30
# More than this is a whole node (hostPID), whose mount tables would hold up the loop.
_MAX_PROCESSES = 500

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_Mounts = dict[PurePosixPath, PurePosixPath]  # mount point -> /DEVICE/FOLDER that is mounted there


def pod_advice(config: Config, proc: Path = Path("/proc")) -> Iterator[str]:
    if any(pool.evict for pool in config.pools) and (why := why_it_cannot_evict()):
        yield f"graceful recycles with `evict: true` will be held: {why}"
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return
    if config.listen and re.fullmatch(r"127\.[\d.]+|localhost\.?|[0:]+:0*1", config.listen[0], re.I):
        anywhere = show_address(("::" if ":" in config.listen[0] else "0.0.0.0", config.listen[1]))
        yield (
            f"probes and Prometheus cannot reach {show_address(config.listen)} from outside the pod. "
            f"Set `listen: '{anywhere}'`"
        )
    with suppress(OSError):
        yield from _of_namespaces(config.counter_dir, proc)


def why_it_cannot_evict() -> str | None:
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return "this is not a Kubernetes pod (KUBERNETES_SERVICE_HOST is not set). Remove `evict` here"
    if not os.environ.get("POD_NAME"):  # the host name is no substitute: it can be another pod's name
        return "POD_NAME is not set. Set it in the sidecar's `env`, from the field metadata.name"
    if not os.path.exists(ACCOUNT / "token"):
        return f"there is no token in {ACCOUNT}. Mount the service account's token there, in the sidecar"
    return None


def _of_namespaces(folder: str, proc: Path) -> Iterator[str]:
    others = set(filter(str.isdecimal, os.listdir(proc))) - {os.readlink(proc / "self")}
    own = _mounts(proc / "self")
    if _mounts(proc / "1") == own:  # else PID 1 is the pod's pause process
        if not others or (others == {"1"} and _runs_the_watchdog(proc / "1")):
            yield "other containers' processes are hidden. Set `shareProcessNamespace: true` in the pod's spec"
        return
    if _is_private(PurePosixPath(os.path.realpath(folder)), own, [proc / pid for pid in others - {"1"}]):
        yield (
            f"no other container shares counter_dir {folder}, so workers cannot report. "
            "Mount one emptyDir volume there, in this container and in the app's"
        )
    default = protocol.DEFAULT_COUNTER_DIR
    if any(name in others for name in os.listdir(default)) and not os.path.samefile(folder, default):
        yield f"workers report to {default}, not to counter_dir. Set WATCHDOG_COUNTER_DIR={folder} in their container"


def _runs_the_watchdog(process: Path) -> bool:
    """Whether this is a wrapper such as `tini -- watchdog -c FILE`, not a server that has yet to fork its workers."""
    return os.fsdecode((process / "cmdline").read_bytes()).replace("\0", " ").strip().endswith(" ".join(sys.argv[1:]))


def _is_private(folder: PurePosixPath, own: _Mounts, processes: list[Path]) -> bool:
    point = next((path for path in (folder, *folder.parents[:-1]) if path in own), None)
    if point is None:  # it is in the container's own root
        return True
    if monotonic() < _APP_EXPECTED_AT or len(processes) > _MAX_PROCESSES:
        return False
    source, compared = own[point] / folder.relative_to(point), False
    for process in processes:
        with suppress(OSError):
            if (theirs := _mounts(process)) != own:
                compared = True
                if not {source, *source.parents}.isdisjoint(theirs.values()):
                    return False
    return compared


def _mounts(process: Path) -> _Mounts:
    return {mount.point: PurePosixPath(f"/{mount.device}/{mount.root}") for mount in read_mounts(process)}
