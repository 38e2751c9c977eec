"""Exits that the watchdog did not cause."""

import re

from guest_tests.common import cases, log_after_start, lone, lone_pool
from harness.guest.scenario import Request, new_port
from harness.guest.systemd import ADAPTER, gunicorn, under_systemd

# A rule that never acts, so that the watchdog does not get there before the kernel.
BYSTANDER = {"max_age": "1d"}


def web(name, paths, options=ADAPTER, **settings):
    port = new_port()
    return under_systemd(
        name,
        {"web": {"ExecStart": gunicorn(port, 2, options), "MemoryMax": "64M", **settings}},
        {"web": {"runtime": "gunicorn", **BYSTANDER}},
        seconds=len(paths) + 20,
        requests=[Request(n, port, path) for n, path in enumerate(paths)],
    )


def exits(result):
    return {cause: result.metric("watchdog_unasked_exits_total", cause=cause) for cause in ("oom", "crash", "exit")}


def told_line(result, pattern):
    """The one line that tells of the exit. The status lists the worker too."""
    [line] = re.findall(rf".*worker \d+ (?:{pattern}).*", result.watchdog_log)
    assert re.search(r"\d [KM]iB", line), "it gives the worker's last size"
    assert re.search(rf"\b{re.search(r'worker ([0-9]+)', line)[1]}\b", result.status)
    assert "shareProcessNamespace" not in log_after_start(result)
    return line


@cases(web("worker_oom_killed", ["/greedy?heap=4096&every=0.5"], OOMPolicy="continue"))
def test_an_oom_kill_is_named(result):
    assert result.events["oom_kill"] == 1
    told_line(result, "was OOM-killed")
    assert exits(result) == {"oom": 1, "crash": 0, "exit": 0}


# By default systemd then stops the rest of the service, and removes its cgroup.
@cases(web("service_oom_killed", ["/greedy?heap=4096&every=0.5"]))
def test_an_oom_kill_that_ends_the_service_is_named(result):
    assert result.events["oom_kill"] == 1
    told_line(result, "was OOM-killed")
    assert exits(result)["oom"] == 1


@cases(web("worker_segfaults", ["/", "/fragile?crash=1", "/"]))
def test_a_crash_is_told_with_its_job(result):
    assert len(result.failed) == 1
    assert "/fragile" in told_line(result, "exited unasked")
    assert exits(result) == {"oom": 0, "crash": 1, "exit": 0}


@cases(web("max_requests", ["/"] * 40, f"{ADAPTER} --preload --max-requests=3"))
def test_a_servers_own_restarts_do_not_flood_the_log(result):
    assert result.server_log.count("Autorestarting worker") >= 10
    assert len(log_after_start(result).strip().splitlines()) <= 3
    assert exits(result)["oom"] == exits(result)["crash"] == 0
    assert exits(result)["exit"] >= 10


@cases(
    under_systemd(
        "lone_worker_exits",
        {"jobs": {"ExecStart": lone(), "Restart": "always"}},
        {"jobs": lone_pool(BYSTANDER)},
        seconds=15,
        commands={"term": (0, "systemctl kill lone_worker_exits_jobs")},
    )
)
def test_an_exit_outside_a_job_is_counted(result):
    assert exits(result) == {"oom": 0, "crash": 0, "exit": 1}
