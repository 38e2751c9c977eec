"""Leaks under a cgroup's limit, with `max_pool_memory: 85%` and no other key. Sizes in queries are KiB."""

import re

from guest_tests.common import (
    POOL_LIMIT,
    assert_recycled_in_time,
    assert_unharmed,
    cases,
    lone,
    lone_pool,
    prefork,
    prefork_pool,
)
from harness.guest.scenario import Request, new_port, stream
from harness.guest.systemd import gunicorn, under_systemd

SECONDS = 70
# At four requests a second, 1.5% of the limit each second, and 105% in all.
LEAK = "/?heap=384"


def web(name, path=LEAK, first=(), beside="", master="", **settings):
    """Three workers in 100 MiB. They get the requests `first` once, then `path`. `beside` starts in their cgroup."""
    port = new_port()
    command = prefork(port, master)
    service = {"ExecStart": f'sh -c "{beside} & exec {command}"' if beside else command, "MemoryMax": "100M"}
    requests = [Request(0.1 * n, port, once) for n, once in enumerate(first)] + stream(port, path, SECONDS, start=1)
    pools = {"web": prefork_pool(port)}
    return under_systemd(name, {"web": service | settings}, pools, seconds=SECONDS, requests=requests)


def write_file(path, mebibytes):
    return f"dd if=/dev/zero of={path} bs=1M count={mebibytes} conv=fsync status=none"


def two_pools():
    """They share a slice's limit. The second holds a fifth of it, and does not grow."""
    leaking, steady = new_port(), new_port()
    return under_systemd(
        "fifth_is_a_second_pool",
        {"web": {"ExecStart": prefork(leaking)}, "api": {"ExecStart": prefork(steady)}},
        {"web": prefork_pool(leaking), "api": prefork_pool(steady)},
        limits={"MemoryMax": "100M"},
        seconds=SECONDS,
        requests=stream(leaking, LEAK, SECONDS)
        + [Request(0.1 * n, steady, "/?heap=4600") for n in range(3)]
        + stream(steady, "/", SECONDS, start=1, per_second=1),
    )


@cases(
    web("heap"),
    web("heap_beside_page_cache", ExecStartPre=write_file("/var/tmp/%N", 40)),
    web("fifth_is_tmpfs", ExecStartPre=write_file("/dev/shm/%N", 20)),
    web("fifth_is_pipes", beside=lone("pipes=1024&every=0.1&times=18")),
    web("fifth_is_a_neighbour", beside=lone("heap=1024&every=0.1&times=18")),
    two_pools(),
    web("unlinked_tmpfs_files", "/?tmpfs=384"),
    web("memory_high", MemoryHigh="75M"),
)
def test_a_leak_is_recycled_in_time(result):
    assert_recycled_in_time(result)


def slow_drain():
    port = new_port()
    return under_systemd(
        "slow_drain",
        {"web": {"ExecStart": gunicorn(port), "MemoryMax": "100M"}},
        {"web": {"runtime": "gunicorn", **POOL_LIMIT}},
        seconds=45,
        requests=[Request(0, port, "/?heap=30000", upload_seconds=40), *stream(port, "/?heap=512", 45, start=1)],
    )


@cases(slow_drain())
def test_others_are_recycled_while_the_largest_worker_drains(result):
    assert_recycled_in_time(result)


def one_holder(name, kind):
    """Two workers take 12 MiB of heap each. The third, with the least RSS, fills files or pipes until it is stopped."""
    # An ordinary user may fill only 64 MiB of pipes.
    return web(name, "/", first=["/?heap=12288", "/?heap=12288", f"/?{kind}=512&every=0.4"], User="root")


@cases(one_holder("one_worker_holds_tmpfs", "tmpfs"), one_holder("one_worker_holds_pipes", "pipes"))
def test_only_the_worker_that_holds_the_memory_is_recycled(result):
    assert_recycled_in_time(result)
    assert result.metric("watchdog_recycles_total") == 1


@cases(web("page_cache_alone", "/", ExecStartPre=write_file("/var/tmp/%N", 90)))
def test_page_cache_is_no_reason_to_recycle(result):
    assert result.peak > 85 * 2**20
    assert_unharmed(result)
    assert result.metric("watchdog_signals_total") == 0


def assert_spared_and_named(result, holder):
    assert result.peak > 85 * 2**20
    assert_unharmed(result)
    assert result.metric("watchdog_signals_total") == 0
    assert result.metric("watchdog_pool_held", cause="memory_elsewhere") == 1
    assert any(re.search(holder, line) and re.search(r"\d MiB", line) for line in result.watchdog_log.splitlines())


# Each of these three stops growing at about 90% of the limit.
@cases(web("master_leaks", "/", master="heap=1024&every=0.25&times=85"))
def test_a_leaking_master_is_named(result):
    assert_spared_and_named(result, "master")


@cases(web("neighbour_leaks", "/", beside=lone("heap=1024&every=0.25&times=83")))
def test_a_leaking_neighbour_is_named(result):
    assert_spared_and_named(result, "python3")


@cases(web("tmpfs_file_fills_it", "/", ExecStartPre=write_file("/dev/shm/%N", 85)))
def test_a_file_on_tmpfs_is_named(result):
    assert_spared_and_named(result, "tmpfs")


def template_unit():
    service = {"ExecStart": lone("heap=128&every=0.5"), "MemoryMax": "16M", "Restart": "always"}
    return under_systemd("template_unit", {"jobs@": service}, {"jobs": lone_pool({"max_rss": "70%"})}, seconds=SECONDS)


@cases(template_unit())
def test_a_percentage_is_of_each_workers_own_cgroup(result):
    assert_recycled_in_time(result)
    assert result.metric("watchdog_recycles_total", reason="rss") >= 2
    assert result.metric("watchdog_limit_bytes", reason="rss") < 16 * 2**20
