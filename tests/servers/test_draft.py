"""The config that `watchdog init` writes for what it has found."""

import os
from dataclasses import replace
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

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
from watchdog_sidecar.snapshot import ProcessView

MIB = 2**20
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


def written(*servers, available=2**36, **surroundings):
    """The text, with its comments unwrapped, and the config that it gives."""
    apps = sort_into_apps([one for found in servers for one in found])
    surroundings = Config((), **{"counter_dir": DEFAULT_COUNTER_DIR, **surroundings})
    text = "\n".join(draft(apps, surroundings, available))
    return text.replace("\n    #", ""), parse("watchdog.yaml", text.encode())


def limits(pool):
    return {rule.kind.key: rule.high if rule.percent else rule.high / MIB for rule in pool.rules}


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
        ({"ceiling": 4096, "used": 450}, {"max_rss": 400, "max_pool_memory": 85}),
        ({"ceiling": 800, "used": 480}, {"max_rss": 300, "max_pool_memory": 85}),
        ({"ceiling": 500, "used": 440}, {"max_rss": 250, "max_pool_memory": 93}),
        ({"ceiling": 500, "used": 490}, {"max_rss": 250}),
    ],
)
def test_limits_follow_from_sizes_sharing_and_the_ceiling(traits, expected):
    [pool] = written(server(**traits))[1].pools
    assert limits(pool) == expected


def test_the_room_is_shared_among_all_workers_of_a_cgroup_or_of_the_machine():
    cgroup = {"ceiling": 1400, "used": 830}
    _, config = written(server(**cgroup), server(runtime="celery", **cgroup))
    assert [limits(pool) for pool in config.pools] == [{"max_rss": 290, "max_pool_memory": 85}] * 2
    assert limits(written(server(sizes=[200] * 17), available=2000 * MIB)[1].pools[0]) == {"max_rss": 300}


@given(st.lists(st.integers(5, 5000), min_size=1, max_size=6), st.floats(0, 0.99), st.integers(1, 100))
def test_no_limit_is_broken_at_once(sizes, sharing, percent):
    shared = int(min(sizes) * sharing)
    [pool] = written(server(sizes=sizes, shared=shared, ceiling=10_000, used=100 * percent))[1].pools
    now = {"max_rss": max(sizes), "max_uss": max(sizes) - shared, "max_pool_memory": percent}
    assert all(limit > now[key] for key, limit in limits(pool).items())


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


def test_copies_of_one_app_share_a_pool_and_so_take_turns():
    copies = [server(f"serve shop:app --port {8000 + n}", [200 + n], master=False) for n in range(8)]
    text, config = written(*copies, server("serve blog:app", [900], master=False))
    assert [pool.name for pool in config.pools] == ["gunicorn-shop", "gunicorn-blog"]
    assert "Restart=always" in text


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
    assert (config.pools[0].observes, config.pools[0].allow_pid1) == ("ready" in traits, False)


def test_a_booting_worker_among_ready_ones_is_neither_measured_nor_missing_anything():
    ready, *booting = server(sizes=(200, 10, 10))
    booting = [replace(one, view=replace(one.view, ready=False, unsafe="no adapter yet")) for one in booting]
    text, config = written([*booting, ready])
    assert limits(config.pools[0]) == {"max_rss": 400}
    assert "TO DO" not in text


@pytest.mark.parametrize(("available", "factor"), [(1000, 2), (4000, 4), (64_000, 10)])
def test_a_large_job_is_no_runaway_while_memory_is_left(available, factor):
    assert written(server(), available=available * MIB)[1].pools[0].runaway == factor


def test_no_job_is_ended_for_a_size_that_was_never_measured():
    [pool] = written(server(runtime="resque"))[1].pools
    assert pool.job_rules("Mail", own_process=True) == {"max_job_rss": ()}


def test_a_pod_listens_for_its_probes_and_a_counter_dir_is_kept():
    _, config = written(server(), pod="shop-1", counter_dir="/run/a: #b, [c]")
    assert (config.listen, config.counter_dir) == (("0.0.0.0", 10393), "/run/a: #b, [c]")
    assert written(server())[1].listen == ("127.0.0.1", 10393)
