"""When nothing replaces a recycled worker, the advice fits what supervises it. The kubelet is in test_pod.py."""

import re

from guest_tests.common import cases, log_after_start, lone, lone_pool
from harness.guest.scenario import INSIDE
from harness.guest.systemd import under_systemd

# A worker passes the limit about 12 s into the scenario, or as long after its start.
WORKER = lone("heap=256&every=0.5")
POOLS = {"jobs": lone_pool({"max_rss": "14MiB"})}

SUPERVISORD = f"""
[supervisord]
nodaemon=true
logfile=/dev/null
logfile_maxbytes=0
pidfile=%(ENV_HOME)s/pid
[program:jobs]
directory={INSIDE}
command={WORKER}
"""


def jobs(name, files=None, **settings):
    return under_systemd(name, {"jobs": {"ExecStart": WORKER, **settings}}, POOLS, files=files, seconds=60)


@cases(jobs("start_limit", Restart="always", StartLimitBurst=1, StartLimitIntervalSec="1h"))
def test_systemds_start_limit_is_named(result):
    assert "Start request repeated too quickly" in result.server_log
    assert result.metric("watchdog_pool_held", cause="no_replacement") == 1
    assert re.search("start limit|StartLimit", result.watchdog_log)
    assert "Restart=always" not in result.watchdog_log, "it is set already"
    assert "shareProcessNamespace" not in log_after_start(result)


@cases(jobs("restart_on_failure", Restart="on-failure"))
def test_a_unit_that_will_not_restart_is_told_before_the_first_recycle(result):
    before, recycled, _ = result.watchdog_log.partition("recycling worker")
    assert recycled
    assert "Restart=always" in before


@cases(jobs("supervisord", {"/etc/jobs.conf": SUPERVISORD}, ExecStart="supervisord -c /etc/jobs.conf"))
def test_supervisord_gets_its_own_advice(result):
    assert "exited: jobs (exit status 0; expected)" in result.server_log
    assert "autorestart" in result.watchdog_log
    assert "Restart=always" not in result.watchdog_log
