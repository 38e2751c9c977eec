"""The shipped unit, which every scenario under systemd uses. Only its name and the config's path differ."""

import pytest

from guest_tests.common import assert_recycled_in_time
from harness.guest.scenario import new_port, stream
from harness.guest.systemd import config_path, gunicorn, under_systemd

UNIT = "watchdog_shipped_unit"
CONFIG = config_path("shipped_unit")
MAIN_PID = f"$(systemctl show --value --property=MainPID {UNIT})"
STATE = f"systemctl show --property=ActiveState,NRestarts {UNIT}"
PORT = new_port()

pytestmark = pytest.mark.scenario(
    under_systemd(
        "shipped_unit",
        {"web": {"ExecStart": gunicorn(PORT, 2), "MemoryMax": "100M"}},
        {"web": {"runtime": "gunicorn", "max_jobs": 1000, "max_uss": "20MiB"}},
        seconds=90,
        # The leak comes after the restart, which resets the metrics.
        requests=stream(PORT, "/?heap=1024", 88, start=75),
        commands={
            "sandbox": (0, f"cat /proc/{MAIN_PID}/status; nsenter -m -t {MAIN_PID} findmnt -no OPTIONS /"),
            "bad reload": (1, f"cp {CONFIG} /run/good.yaml; echo 'pools: 5' >{CONFIG}; systemctl reload {UNIT}"),
            "good reload": (18, f"sed s/1000/2000/ /run/good.yaml >{CONFIG}; systemctl reload {UNIT}"),
            "before the stall": (33, f"{STATE}; kill -STOP {MAIN_PID}"),
            "after the stall": (90, STATE),
        },
    )
)


def test_it_runs_in_its_sandbox(result):
    lines = result.commands["sandbox"]["output"].splitlines()
    # CAP_DAC_READ_SEARCH, CAP_KILL and CAP_SYS_PTRACE are bits 2, 5 and 19.
    assert {"Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000080024"} <= set(lines)
    assert "Uid:\t0\t0\t0\t0" not in lines
    assert lines[-1].startswith("ro,")


def test_a_reload_fails_only_on_a_bad_config(result):
    assert result.commands["bad reload"]["status"] != 0
    assert result.commands["good reload"]["status"] == 0
    assert "reloaded" in result.watchdog_log


def test_systemd_restarts_it_only_when_it_stalls(result):
    assert set(result.commands["before the stall"]["output"].split()) == {"ActiveState=active", "NRestarts=0"}
    assert set(result.commands["after the stall"]["output"].split()) == {"ActiveState=active", "NRestarts=1"}


def test_it_reads_and_recycles_another_users_workers(result):
    assert_recycled_in_time(result)
    assert result.metric("watchdog_recycles_total", reason="uss") >= 1
    assert result.metric("watchdog_jobs_total") > 0
    assert result.metric("watchdog_errors_total") == 0
