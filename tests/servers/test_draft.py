"""The config that `watchdog init` writes for what it has found."""

import os
from dataclasses import replace
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.simulation import MIB, Machine
from watchdog_sidecar.config.load import parse
from watchdog_sidecar.config.model import Config
from watchdog_sidecar.discovery.matching import Matcher
from watchdog_sidecar.discovery.tree import Tree
from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.messages.readings import Process, Smaps
from watchdog_sidecar.protocol import DEFAULT_COUNTER_DIR
from watchdog_sidecar.runtimes import RUNTIMES
from watchdog_sidecar.servers.apps import sort_into_apps
from watchdog_sidecar.servers.draft import draft
from watchdog_sidecar.servers.finding import Found
from watchdog_sidecar.servers.sizing import Memory
from watchdog_sidecar.snapshot import ProcessView

MACHINE_MIB = 64_000
pids = count(100)


def server(cmdline="app", sizes=(200, 200), shared=0, cgroup="/", ceiling=None, used=0, uid=0, master=True, **traits):
    """Sizes are MiB."""

    def process():
        return Process(next(pids), 1, 1, 1, 1, 1, uid, "app", cmdline, False, cgroup=f"0::{cgroup}")

    masters = (process(),) if master else ()
    containment = Containment(cgroup, (Cgroup(cgroup, ceiling * MIB, used * MIB),) if ceiling else (), 2**36)
    runtime, found = RUNTIMES[traits.pop("runtime", "gunicorn")], []
    for size in sizes:
        own, rss = process(), size * MIB
        view = replace(ProcessView(own.pid, 1, "app", 60, "worker", "", ready=True, rss=rss), **traits)
        found.append(Found(runtime, view, (own, *masters), (), Smaps(rss, rss - shared * MIB, 0, rss), containment))
    return found


def written(*servers, available=MACHINE_MIB, **surroundings):
    """The text, with its comments unwrapped, and the config that it gives."""
    apps = sort_into_apps([one for found in servers for one in found])
    surroundings = Config((), **{"counter_dir": DEFAULT_COUNTER_DIR, **surroundings})
    text = "\n".join(draft(apps, surroundings, Memory(MACHINE_MIB * MIB, available * MIB)))
    return text.replace("\n    #", ""), parse("watchdog.yaml", text.encode())


def limits(pool):
    """Of one worker."""
    return {rule.kind.key: rule.high / MIB for rule in pool.rules if not rule.percent}


def pool_limit(pool):
    [percent] = (rule.high for rule in pool.rules if rule.kind.key == "max_pool_memory")
    return percent


def pool_of(config, found):
    matcher = Matcher(Tree(1))
    return next(pool for pool in config.pools if any(matcher.holds(pool.match, one) for one in found[0].processes))


@pytest.mark.parametrize(
    ("traits", "expected"),
    [
        ({}, {"max_rss": 400}),
        ({"sizes": (20, 20)}, {"max_rss": 150}),
        ({"sizes": (500, 500), "shared": 450}, {"max_uss": 550}),
        ({"sizes": (200, 200, 900)}, {"max_rss": 1200}),
        ({"ready": False}, {}),
    ],
)
def test_a_workers_limit_follows_from_sizes_and_sharing(traits, expected):
    [pool] = written(server(**traits))[1].pools
    assert limits(pool) == expected


@pytest.mark.parametrize(
    ("traits", "available", "percent"),
    [
        ({}, 60_000, 85),
        ({"ready": False}, 60_000, 85),
        ({}, 6400, 95),
        ({"ceiling": 4096, "used": 450}, 6400, 85),
        ({"ceiling": 500, "used": 440}, 60_000, 93),
        ({"ceiling": 500, "used": 490}, 60_000, 99),
    ],
)
def test_the_cgroup_or_the_machine_is_always_guarded(traits, available, percent):
    [pool] = written(server(**traits), available=available)[1].pools
    assert (pool_limit(pool), pool.has_backstop, pool.observes) == (percent, True, False)


@given(st.lists(st.integers(5, 5000), min_size=1, max_size=6), st.floats(0, 0.99), st.integers(1, 98))
def test_no_limit_is_broken_at_once(sizes, sharing, percent):
    shared = int(min(sizes) * sharing)
    [pool] = written(server(sizes=sizes, shared=shared, ceiling=10_000, used=100 * percent))[1].pools
    now = {"max_rss": max(sizes), "max_uss": max(sizes) - shared}
    assert all(limit > now[key] for key, limit in limits(pool).items())
    assert pool_limit(pool) > percent


SECRET = "--password hunter2 -b redis://:hunter2@cache --auth admin:hunter2"


@pytest.mark.parametrize(
    ("small", "large", "large_after_a_restart"),
    [
        ("gunicorn: master [shop]", "gunicorn: master [shop2]", None),
        ("gunicorn: master [a:make('hunter2')]", "gunicorn: master [b:make('hunter2')]", None),
        ("gunicorn: master [x]", "gunicorn: master [né: #1 'a' \"b\" {c}, \\ *]", None),
        ("gunicorn: master [商店]", "gunicorn: master [博客]", None),
        (f"gunicorn {SECRET} shop:app", f"gunicorn {SECRET}3 workshop:app", None),
        ("gunicorn --preload shop.wsgi", "gunicorn -w 4 blog.wsgi", "gunicorn -w 8 blog.wsgi"),
        ("gunicorn -b :8000 app:app", "gunicorn -b :8001 app:app", None),
        (f"celery -A shop worker {SECRET}", f"celery -A shop worker {SECRET} -Q video", None),
        ("celery -A shop worker -Q video", "celery -A shop worker", None),
        ("sidekiq 7.3 shop [0 of 5 busy]", "sidekiq 7.3 blog [1 of 5 busy]", "sidekiq 8.0 blog [4 of 9 busy]"),
        ("puma 6.4 (tcp://0:1) [shop]", "puma 6.4 (tcp://0:2) [blog]", None),
        ("uvicorn main:app --port 8000", "uvicorn main:app --port 8001", None),
        ("dramatiq shop -p 2", "dramatiq blog -p 2", "dramatiq blog"),
        ("huey_consumer jobs._mail.huey_instance -q", "huey_consumer jobs._cron.huey_instance -q -f", None),
        ("php-fpm: pool www", "php-fpm: pool www2", None),
        ("uwsgi shop.ini", "uwsgi --ini /releases/20260101/b.ini --chdir /b", "uwsgi --ini /c.ini --chdir /b"),
        ("/srv/shop/.venv/bin/python rq worker", "/srv/blog/.venv/bin/python rq worker", None),
    ],
)
def test_two_apps_get_a_pool_each_by_what_names_them(small, large, large_after_a_restart):
    text, config = written(server(small, (200, 200)), server(large, (900, 900)))
    assert limits(pool_of(config, server(small))) == {"max_rss": 400}
    assert limits(pool_of(config, server(large_after_a_restart or large))) == {"max_rss": 1800}
    assert "hunter2" not in text


def test_no_pool_is_named_for_an_option_or_for_a_user_that_all_share():
    _, config = written(server("work -q -f"), server("work -Q video -q", [900]))
    assert [(pool.name, pool.match.user) for pool in config.pools] == [("gunicorn-video", None), ("gunicorn", None)]


def test_apps_that_only_two_signs_tell_apart():
    sizes = {f"celery -A {app} worker -Q {queue}": 0 for app in "ab" for queue in "xy"}
    sizes = dict(zip(sizes, (200, 400, 800, 1600), strict=True))
    _, config = written(*(server(cmdline, [size]) for cmdline, size in sizes.items()))
    assert [limits(pool_of(config, server(cmdline)))["max_rss"] for cmdline in sizes] == [400, 800, 1600, 3200]


@pytest.mark.parametrize(
    ("small", "large", "restarted"),
    [
        ({"uid": os.getuid()}, {"uid": 54321}, {"uid": 54321}),
        ({"cgroup": "/s/shop.service"}, {"cgroup": r"/s/b\x2dlog@1.service"}, {"cgroup": r"/s/b\x2dlog@2.service"}),
    ],
)
def test_apps_are_told_apart_by_user_or_unit(small, large, restarted):
    _, config = written(server(**small), server(sizes=[900], **large))
    assert [limits(pool_of(config, server(**traits)))["max_rss"] for traits in (small, restarted)] == [400, 1800]


def test_apps_that_nothing_lasting_tells_apart_share_the_limit_of_the_larger():
    text, config = written(server("app -k 1", cgroup="/docker/1f"), server("app -k 2", [900], cgroup="/docker/2e"))
    assert [limits(pool) for pool in config.pools] == [{"max_rss": 1800}]
    assert "name each one" in text


@pytest.mark.parametrize("line", ["datasette serve --port {}", "serve -b 127.0.0.1:{}", "serve --bind=:{}"])
def test_copies_that_nothing_but_a_port_names_share_a_pool(line):
    _, config = written(*(server(line.format(port), [200], master=False) for port in (8001, 8002)))
    assert len(config.pools) == 1


def test_copies_of_one_app_share_a_pool_and_so_take_turns():
    copies = [server(f"serve shop:app --port {8000 + n}", [200 + n], master=False) for n in range(8)]
    text, config = written(*copies, server("serve blog:app", [900], master=False))
    assert [pool.name for pool in config.pools] == ["gunicorn-shop", "gunicorn-blog"]
    assert "TO CHECK: while its one process restarts" in text


@pytest.mark.parametrize(
    ("traits", "step"),
    [
        ({"may_signal": False, "unsafe": "x", "uid": 54321}, "it runs as 54321. Run the watchdog as that user"),
        ({"unsafe": "'a\nb: \u2028' has changed"}, "'a\\nb: \\u2028' has changed"),
        ({"pid": 1}, "its worker is PID 1"),
        ({"ready": False}, "no worker is ready yet"),
    ],
)
def test_the_missing_step_is_named(traits, step):
    text, config = written(server(**traits))
    assert f"TO DO: {step}" in text
    assert not config.pools[0].allow_pid1


def test_a_booting_worker_among_ready_ones_is_neither_measured_nor_missing_anything():
    ready, *booting = server(sizes=(200, 10, 10))
    booting = [replace(one, view=replace(one.view, ready=False, unsafe="no adapter yet")) for one in booting]
    text, config = written([*booting, ready])
    assert limits(config.pools[0]) == {"max_rss": 400}
    assert "TO DO" not in text


def test_an_app_that_warms_up_to_many_times_its_idle_size_gets_no_kill():
    machine = Machine("match: {cmdline: app}, max_age: 1h")
    _, config = written(server(sizes=(20, 20)))
    [pool] = config.pools
    machine.config = replace(machine.config, pools=(replace(pool, runtime=None, match=machine.config.pools[0].match),))
    machine.restart_watchdog()
    _, workers = machine.server(2, rss=20 * MIB, drains_in=120)
    machine.run(2)
    for worker in workers:
        machine.report(worker, busy=1)
    for size in range(100, 4000, 100):
        for worker in workers:
            worker.rss = size * MIB
        machine.run(1)
    assert machine.recycles
    assert not any("KILL" in worker.signals for worker in workers)


def test_no_job_is_ended_for_a_size_that_was_never_measured():
    [pool] = written(server(runtime="resque", sizes=[20]))[1].pools
    assert all(rule.high > MACHINE_MIB * MIB for rule in pool.job_rules("Mail", own_process=True)["max_job_rss"])


def test_a_pod_listens_for_its_probes_and_a_counter_dir_is_kept():
    _, config = written(server(), pod="shop-1", counter_dir="/run/a: #b, [c]")
    assert (config.listen, config.counter_dir) == (("0.0.0.0", 10393), "/run/a: #b, [c]")
    assert written(server())[1].listen == ("127.0.0.1", 10393)
