import socket
import threading
from contextlib import contextmanager

from harness.programs import need_module
from harness.scene import pool, start_worker
from harness.waiting import wait_for
from harness.watchdog import Watchdog
from watchdog_sidecar.messages.events import Exited, Recycled, Worked
from watchdog_sidecar.report.statsd import MAX_WAITING, Statsd


@contextmanager
def receiver():
    need_module("datadog")
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(60)
        yield server, server.getsockname()


def received(server, count):
    return [server.recv(4096).decode().strip() for _ in range(count)]


def test_a_recycle_is_sent_with_tags_and_follows_a_reload(sandbox):
    pools = {"web": pool(sandbox, max_jobs=5, max_unavailable="100%")}
    watchdog = Watchdog(sandbox, pools)
    with receiver() as (first, (_, first_port)), receiver() as (second, (_, second_port)):
        for reloads, (server, port) in enumerate([(first, first_port), (second, second_port)], 1):
            watchdog.configure(pools, statsd=f"127.0.0.1:{port}")
            watchdog.wait_log(f"(?s)(reloaded the config.*){{{reloads}}}")
            start_worker(sandbox)
            lines = [line.split("|") for line in received(server, 5)]
            assert {tags for _, _, tags in lines} == {"#pool:web,reason:jobs,role:worker"}
            values = {f"{line[0].split(':')[0]}|{line[1]}": float(line[0].split(":")[1]) for line in lines}
            assert values.pop("watchdog.recycled.rss_bytes|h") > 2**20
            assert values.pop("watchdog.recycled.age_seconds|h") > 0
            assert values.pop("watchdog.stop_duration|ms") >= 0
            assert values == {"watchdog.recycles|c": 1, "watchdog.recycled.jobs|h": 7}


def test_a_pools_name_stays_one_tag_and_what_is_unknown_is_not_sent():
    with receiver() as (server, address):
        statsd = Statsd(print)
        statsd.configure(address)
        statsd.take(Recycled("a|b,#c d", "", 1, "age", "worker", None, None, 2.5, "", ()))
        statsd.take(Recycled("q", "", 2, "job_rss", "job", 100, None, 1, "", ()))
        statsd.take(Exited("q", "", 2, "job_rss", "job", 0.25, 1))
        statsd.take(Worked("q", "", 5, 0, 0))
        statsd.take(Worked("q", "", 5, 2, 0.03))
        assert received(server, 7) == [
            "watchdog.recycles:1|c|#pool:a_b__c_d,reason:age,role:worker",
            "watchdog.recycled.age_seconds:2.5|h|#pool:a_b__c_d,reason:age,role:worker",
            "watchdog.recycles:1|c|#pool:q,reason:job_rss,role:job",
            "watchdog.stop_duration:250|ms|#pool:q,reason:job_rss,role:job",
            "watchdog.jobs_interrupted:1|c|#pool:q,reason:job_rss,role:job",
            "watchdog.gc.runs:2|c|#pool:q",
            "watchdog.gc.time:30|ms|#pool:q",
        ]
        statsd.configure(None)


def test_a_resolver_that_hangs_and_then_fails_blocks_nothing_and_is_told_once(monkeypatch):
    need_module("datadog")
    released, asked, told = threading.Event(), [], []

    def resolve(*_):
        released.wait()
        asked.append(1)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    statsd = Statsd(told.append)
    statsd.configure(("statsd.invalid", 8125))
    for _ in range(3 * MAX_WAITING):
        statsd.take(Worked("q", "", 1, 1, 0))
    statsd.configure(None)
    released.set()
    wait_for(lambda: "statsd" not in {thread.name for thread in threading.enumerate()})
    assert MAX_WAITING <= len(asked) <= MAX_WAITING + 1
    assert [event.message for event in told] == [
        "cannot reach `statsd` at statsd.invalid:8125: Name or service not known"
    ]


def test_the_client_is_imported_only_when_configured_and_its_absence_is_told(sandbox):
    sandbox.write("datadog.py", "open('imported', 'w'); raise ImportError")
    sandbox.env["PYTHONPATH"] = str(sandbox.folder)
    pools = {"web": pool(sandbox, max_jobs=5)}
    watchdog = Watchdog(sandbox, pools)
    assert not (sandbox.folder / "imported").exists()
    with receiver() as (_, (_, port)):
        watchdog.configure(pools, statsd=f"127.0.0.1:{port}")
        watchdog.wait_log(r"pip install 'watchdog-sidecar\[statsd\]'")
        start_worker(sandbox)
        watchdog.wait_metric("recycles_total", 1)
