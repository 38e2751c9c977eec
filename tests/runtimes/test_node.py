"""Real Node servers under the real watchdog."""

from contextlib import closing

import pytest

from harness import rollout
from harness.loss.node import ROWS
from harness.loss.rows import Mode
from harness.node_servers import NodeCluster, Pm2, SingleNode
from harness.rollout import in_own_pid_namespace
from harness.sandbox import alive
from harness.watchdog import Watchdog

BY_NAME = {row.name: row for row in ROWS}


@pytest.mark.parametrize("name", BY_NAME)
def test_no_request_fails(sandbox, name):
    result = BY_NAME[name].run(sandbox, Mode.OURS, 3)
    assert result.total > 0
    assert result.losses == {"failed": 0}


def test_the_load_sees_what_plain_term_loses(sandbox):
    assert BY_NAME["Node cluster, keep-alive"].run(sandbox, Mode.TERM, 5).losses["failed"] > 0


@pytest.mark.parametrize(("kind", "signal"), [(NodeCluster, "SIGTERM"), (SingleNode, "SIGTERM"), (Pm2, "SIGINT")])
def test_a_leak_is_recycled_through_the_apps_own_shutdown_code(sandbox, kind, signal):
    server = kind(sandbox, workers=2)
    server.wait_ready(2)
    watchdog = server.watch(max_rss="200MiB")
    with closing(server.connection()) as connection:
        for _ in range(9):
            connection.request("GET", "/leak/0")
            leaker = int(connection.getresponse().read())
            if server.report(leaker).get("draining"):
                break
    watchdog.wait_log(rf"replaced worker {leaker}")
    assert server.marked(f"shut-down-{signal}") == [leaker]
    assert alive(server.master)


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        (NodeCluster, {"workers": 2, "ON_EXIT": "nothing"}, "nothing would replace"),
        (NodeCluster, {"workers": 1, "ON_EXIT": "log"}, "only worker"),
        (Pm2, {"workers": 2, "autorestart": False}, "nothing would replace"),
        (Pm2, {"workers": 2, "exec_mode": "fork", "stop_exit_codes": [0]}, "nothing would replace"),
    ],
)
def test_a_worker_that_nothing_would_replace_is_held(sandbox, kind, options, reason):
    server = kind(sandbox, **options)
    workers = server.wait_ready(options["workers"])
    watchdog = server.watch(max_age="500ms")
    watchdog.wait_log(reason)
    watchdog.wait_polls()
    assert server.children() == workers
    assert "recycling worker" not in watchdog.log


def test_a_primary_that_only_logs_an_exit_keeps_its_last_worker(sandbox):
    server = NodeCluster(sandbox, workers=2, ON_EXIT="log")
    server.wait_ready(2)
    watchdog = server.watch(max_age="500ms", boot_time="1s")
    watchdog.wait_log("only worker")
    watchdog.wait_polls(20)
    assert watchdog.log.count("recycling worker") == 1
    assert server.post()


@in_own_pid_namespace
def test_a_primary_is_known_to_replace_once_it_has(sandbox):
    server = NodeCluster(sandbox, workers=2)
    first, _ = server.wait_ready(2)
    assert "to check: the primary has yet to replace" in rollout.watchdog(sandbox, "ps").stdout
    first.kill()
    server.wait(lambda: [server.report(one.pid)["replaced"] for one in server.wait_ready(2)] == ["yes"] * 2, "its word")
    assert "has yet to replace" not in rollout.watchdog(sandbox, "ps").stdout


@pytest.mark.parametrize(
    ("workers", "mode", "verdict"),
    [
        (1, "cluster", "nothing answers"),
        (2, "fork", "serves nothing while it restarts"),
        (2, "cluster", "recycled safely"),
    ],
)
@in_own_pid_namespace
def test_pm2_is_called_safe_only_where_a_second_worker_shares_the_port(sandbox, workers, mode, verdict):
    Pm2(sandbox, workers, exec_mode=mode).wait_ready(workers)
    assert verdict in rollout.watchdog(sandbox, "init").stderr


def test_a_request_that_blocks_the_event_loop_meets_its_job_limit(sandbox):
    server = NodeCluster(sandbox, workers=2)
    server.wait_ready(2)
    watchdog = server.watch(max_job_time="1s")
    with closing(server.connection()) as connection:
        connection.request("GET", "/spin/4711?name=ada")
        [worker] = server.wait(lambda: server.marked("holding"), "the request")
        watchdog.wait_log(rf"replaced worker {worker}")
    assert "GET /spin/:id" in watchdog.log


def test_without_the_adapter_a_plain_match_warns_that_node_hides_its_handlers(sandbox):
    server = Pm2(sandbox, workers=2, adapter=False)
    watchdog = Watchdog(sandbox, {"web": {"match": server.pool()["match"], "max_rss": "10GiB"}})
    watchdog.wait(lambda: "no handler for TERM that can be seen" in watchdog.ask("ps"), "the warning")
