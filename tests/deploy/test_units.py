"""The systemd units, before systemd's own offline tools."""

import re
from pathlib import Path

import pytest

from harness.contrib import CONTRIB, output
from harness.pods import need_namespaces
from harness.programs import need_program
from harness.sandbox import alive
from harness.watchdog import COMMAND, Watchdog
from watchdog_sidecar.protocol import DEFAULT_COUNTER_DIR

UNITS = CONTRIB / "systemd"
SERVICE = UNITS / "watchdog-sidecar.service"


def systemd(tool, *words):
    return output(need_program(f"systemd-{tool}", "apt install systemd"), *words)


@pytest.mark.parametrize("name", ["watchdog-sidecar.service", "example-worker@.service"])
def test_verify_is_clean(tmp_path, name):
    """It checks that the programs exist, so the units are pointed at this installation."""
    text = (UNITS / name).read_text().replace("/opt/watchdog-sidecar/bin", str(Path(COMMAND[0]).parent))
    (tmp_path / name).write_text(text)
    assert systemd("analyze", "verify", "--recursive-errors=no", tmp_path / name) == ""


def test_the_exposure_is_under_3():
    report = systemd("analyze", "security", "--offline=true", SERVICE)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) < 3


def test_the_user_and_its_counter_folder_are_created(tmp_path):
    need_namespaces()
    (tmp_path / "etc").mkdir()
    systemd("sysusers", f"--root={tmp_path}", UNITS / "sysusers.conf")
    systemd("tmpfiles", f"--root={tmp_path}", "--create", UNITS / "tmpfiles.conf")
    user, _, uid, *_ = (tmp_path / "etc/passwd").read_text().split(":")
    folder = (tmp_path / DEFAULT_COUNTER_DIR[1:]).stat()
    assert f"\nUser={user}\n" in SERVICE.read_text()
    assert (folder.st_uid, folder.st_mode & 0o7777) == (int(uid), 0o1777)


def test_the_units_capabilities_are_enough_for_another_users_worker(sandbox):
    need_namespaces()

    def as_user(uid):
        return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--no-new-privs"]

    names = re.search("AmbientCapabilities=(.*)", SERVICE.read_text())[1].lower().replace("cap_", "+").split()
    capabilities = [f"--{kind}=-all,{','.join(names)}" for kind in ("inh-caps", "ambient-caps", "bounding-set")]
    worker = sandbox.adopt(sandbox.start([*as_user(61001), "sleep", "600"]).pid)
    pidfile = sandbox.write("worker.pid", str(worker.pid))
    pidfile.chmod(0o600)
    # Both figures are closed to other users.
    pool = {"match": {"pidfile": str(pidfile)}, "max_fds": {"limit": 1, "action": "log"}}
    watchdog = Watchdog(sandbox, {"web": pool}, prefix=[*as_user(61002), *capabilities])
    watchdog.wait_metric("violations_total", 1, reason="fds")
    watchdog.configure({"web": {**pool, "max_uss": "1KiB"}})
    watchdog.wait(lambda: not alive(worker), "the worker to be stopped")
    watchdog.wait_metric("recycles_total", 1, reason="uss")
    assert watchdog.metric("errors_total") == 0, watchdog.log
