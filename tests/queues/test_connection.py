"""The command against a Redis behind TLS, a password and Sentinel."""

from contextlib import suppress
from urllib.parse import quote

import pytest
from redis import Redis, RedisError

from harness.certificates import make_certificate
from harness.sandbox import Sandbox, free_port, listening
from harness.waiting import wait_for
from tests.queues.store import Store, job
from watchdog_sidecar.queues import move
from watchdog_sidecar.queues.connection import connect

MOVE = ["move", "default", "slow", "--class", "Report", "--redis"]
LOGIN = f"mover:{quote('secret/@#', safe='')}"


@pytest.fixture(scope="module")
def _guarded(tmp_path_factory):
    """A master with a plain port and one for TLS, and for each a Sentinel. That for TLS has a password."""
    with Sandbox(tmp_path_factory.mktemp("guarded")) as sandbox:
        cert, key = make_certificate(sandbox.folder)
        tls = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
        ports = {name: free_port() for name in ["tls", "sentinel", "tls_sentinel", "down"]}
        store = Store(sandbox, "--tls-port", ports["tls"], *tls)
        rights = ["+@read", "+@write", "+@scripting", "+@connection"]
        store.client.execute_command("ACL", "SETUSER", "mover", "on", ">secret/@#", "~resque:*", *rights)
        secure = [
            "--port",
            0,
            "--tls-port",
            ports["tls_sentinel"],
            "--tls-replication",
            "yes",
            "--requirepass",
            "secret2",
        ]
        for name, master, options in [
            ("sentinel", store.port, ["--port", ports["sentinel"]]),
            ("tls_sentinel", ports["tls"], secure + tls),
        ]:
            config = sandbox.write(f"{name}.conf", f"bind 127.0.0.1\nsentinel monitor shop 127.0.0.1 {master} 1\n")
            sentinel = sandbox.start(["redis-server", config, "--sentinel", *options])
            wait_for(lambda name=name: listening(ports[name]), sentinel.log.read_text)
        store.places = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        store.places |= {"login": LOGIN, "certs": f"ssl_ca_certs={cert}&ssl_certfile={cert}&ssl_keyfile={key}"}
        yield store


@pytest.fixture
def guarded(_guarded):
    _guarded.client.flushall()
    _guarded.push("default", [job("Report")])
    return _guarded


@pytest.mark.parametrize(
    "url",
    [
        "rediss://{login}@{tls}?{certs}",
        "redis+sentinel://{sentinel}/shop",
        "redis+sentinel://{login}@{down},{sentinel}/shop/0",
        "rediss+sentinel://{login}@{tls_sentinel}/shop?{certs}&sentinel_password=secret2",
    ],
)
def test_a_move(guarded, url):
    done = guarded.run(*MOVE, url.format(**guarded.places))
    assert guarded.read("slow") == [job("Report")], done.stderr


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("rediss://{login}@{tls}", "certificate verify failed"),
        ("{sentinel}", "that is a Sentinel: use redis+sentinel://"),
        ("redis+sentinel://{sentinel}/shpo", "has only shop"),
        ("redis+sentinel://{login}@{down}/shop?sentinel_password=secret2", "refused"),
        ("redis+sentinel://{sentinel}/shop?colour=red", "Redis URL must"),
        ("rediss+sentinel://{login}@{tls_sentinel}/shop?{certs}", "sentinel_password"),
    ],
)
def test_an_error_names_its_cause_and_no_password(guarded, url, message):
    done = guarded.run(*MOVE, url.format(**guarded.places))
    assert done.returncode and message in done.stderr
    assert "secret" not in done.stderr


def test_a_failover_in_the_middle_of_a_move_loses_doubles_and_reorders_nothing(sandbox):
    master, port = Store(sandbox, "--repl-diskless-sync-delay", 0), free_port()
    replica = Store(sandbox, "--replicaof", "127.0.0.1", master.port)
    jobs = [job("Report" if number % 3 else "Mail", number) for number in range(20_000)]
    master.push("default", jobs)
    wait_for(lambda: replica.read("default") == jobs, "the replica to catch up")
    config = sandbox.write("sentinel.conf", f"bind 127.0.0.1\nsentinel monitor shop 127.0.0.1 {master.port} 1\n")
    sandbox.start(["redis-server", config, "--sentinel", "--port", port])
    wait_for(lambda: listening(port), "the Sentinel")
    sentinel, url = Redis("127.0.0.1", port), f"redis+sentinel://127.0.0.1:{port}/shop"

    def begins_failover():
        with suppress(RedisError):  # until it knows the replica
            return sentinel.execute_command("SENTINEL", "FAILOVER", "shop")

    def fail_over_once(so_far):
        if listening(master.port):
            assert 0 < so_far.moved < len(jobs) / 2
            wait_for(lambda: replica.read("slow"), "the first step to reach the replica")
            wait_for(begins_failover, "the failover")
            wait_for(lambda: sentinel.sentinel_master("shop")["port"] == replica.port, "the new master")
            master.client.shutdown(nosave=True, now=True)

    with suppress(RedisError):
        move(connect(url), "default", "slow", "Report", progress=fail_over_once)
    assert not listening(master.port)
    assert replica.run(*MOVE, url).returncode == 0
    assert replica.read("slow") == [one for one in jobs if b"Report" in one]
    assert replica.read("default") == jobs[::3]
