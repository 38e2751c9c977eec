"""`surge: true` on real servers. With `max_jobs: 1`, each request makes one worker due."""

import signal
import time

import pytest

from harness.draining import held_request
from harness.sandbox import alive
from harness.web_servers import EXEC, Gunicorn, Puma, Unicorn

SERVERS = pytest.mark.parametrize("kind", [Gunicorn, Unicorn, Puma])


def start(sandbox, kind, trouble=None, workers=1, **settings):
    """Returns once the master has been asked for a spare. The file named by `trouble` is in its way."""
    server = kind(sandbox, workers=workers, adapter=True)
    old = server.wait_ready(workers)
    if trouble:
        sandbox.write(trouble, "")
    watchdog = server.watch(max_jobs=1, surge=True, **settings)
    server.post()
    watchdog.wait_log("sent TTIN")
    return server, watchdog, old


def notes(server):
    return list(server.sandbox.counter_dir.glob("*.surge"))


def assert_count_comes_back(server, watchdog, count=1):
    watchdog.wait(lambda: not notes(server), "the surge to end")
    workers = server.wait_ready(count)
    time.sleep(0.3)  # in which a master with another count would fork or retire one
    assert server.children() == workers
    return workers


@SERVERS
def test_the_offender_serves_until_the_spare_is_ready(sandbox, kind):
    server, watchdog, [old] = start(sandbox, kind, "stall")
    [spare] = server.wait(lambda: server.marked("stalled"), "the spare to boot")
    assert int(server.post()) == old.pid
    assert watchdog.metric("recycles_total") == 0
    (sandbox.folder / "stall").unlink()
    watchdog.wait(lambda: not alive(old), "the recycle")
    [new] = assert_count_comes_back(server, watchdog)
    assert [watchdog.metric("signals_total", signal=name) for name in ("TTIN", "TTOU")] == [1, 1]
    assert new.pid == spare or kind is not Gunicorn


@pytest.mark.parametrize("worker_class", ["gthread", "uvicorn"])
def test_by_default_others_are_served_all_through_the_recycle_of_a_lone_worker(sandbox, worker_class):
    """The boot and the long request each last until the test ends them, so a request that waited would never end."""
    server = Gunicorn(sandbox, worker_class=worker_class, workers=1, adapter=EXEC)
    [old] = server.wait_ready(1)
    server.post()
    watchdog = server.watch(max_rss=f"{old.memory_info().rss // 2**20 + 12}MiB")
    stall = sandbox.write("stall", "")
    with server.load(keep_alive=True) as load, held_request(server):
        server.post("/leak/0")
        [spare] = server.wait(lambda: server.marked("stalled"), "the spare to boot")
        assert int(server.post()) == old.pid
        stall.unlink()
        server.wait(lambda: server.report(old.pid).get("draining"), "the drain")
        server.wait(lambda: int(server.post()) == spare, "the spare to serve")
    assert load.failed == 0
    assert [worker.pid for worker in assert_count_comes_back(server, watchdog)] == [spare]


def test_gunicorn_keeps_its_spare_while_a_long_request_goes_on_and_does_not_cut_it(sandbox):
    server = Gunicorn(sandbox, "--graceful-timeout", 0, worker_class="gthread", workers=2)
    server.wait_ready(2)
    with held_request(server) as pid:
        server.wait(lambda: int(server.post()) == pid, "the busy worker to finish a request")
        watchdog = server.watch(max_jobs=1, surge=True)
        watchdog.wait_log(f"recycling worker {pid}")
        watchdog.wait_polls()
        assert "TTOU" not in watchdog.log.partition(f"recycling worker {pid}")[2]
    assert_count_comes_back(server, watchdog, 2)


@pytest.mark.parametrize(
    ("kind", "reload"), [(Gunicorn, signal.SIGHUP), (Unicorn, signal.SIGHUP), (Puma, signal.SIGUSR2)]
)
def test_the_count_comes_back_after_a_reload(sandbox, kind, reload):
    server, watchdog, old = start(sandbox, kind, "stall", workers=2)
    server.wait(lambda: server.marked("stalled"), "the spare to boot")
    server.master.send_signal(reload)
    server.wait(lambda: not any(map(alive, old)), "the reload")
    (sandbox.folder / "stall").unlink()
    assert_count_comes_back(server, watchdog, 2)


def test_the_count_comes_back_after_a_reload_just_before_ttou(sandbox):
    hook = """
def when_ready(master):
    ttou = master.handle_ttou
    master.handle_ttou = lambda: (master.handle_hup(), ttou())
"""
    sandbox.write("gunicorn.conf.py", hook)
    server, watchdog, _ = start(sandbox, Gunicorn, workers=2)
    watchdog.wait_log("to restore its worker count")
    assert_count_comes_back(server, watchdog, 2)


@SERVERS
def test_the_count_comes_back_after_a_failed_boot(sandbox, kind):
    server, watchdog, [old] = start(sandbox, kind, "broken", boot_time="1s")
    watchdog.wait_log("sent TTOU")
    watchdog.wait_metric("pool_held", 1, cause="surge")
    assert assert_count_comes_back(server, watchdog) == [old]
    assert int(server.post()) == old.pid


def test_the_spare_stays_while_the_replacement_fails_to_boot(sandbox):
    hook = "after_worker_exit { |_, _, _| $broke ||= File.write('broken', '') }"
    server = Unicorn(sandbox, hook, workers=1, adapter=True)
    server.wait_ready(1)
    watchdog = server.watch(max_jobs=1, surge=True)
    server.post()
    server.wait(lambda: len(server.marked("failed")) > 6, "failed boots")
    assert watchdog.metric("signals_total", signal="TTOU") == 0
    (sandbox.folder / "broken").unlink()
    assert_count_comes_back(server, watchdog)


@SERVERS
def test_the_count_comes_back_after_the_watchdog_is_killed(sandbox, kind):
    server, watchdog, [old] = start(sandbox, kind, "stall")
    watchdog.process.kill()
    watchdog.process.wait()
    (sandbox.folder / "stall").unlink()
    server.wait_ready(2)
    watchdog.start()
    assert assert_count_comes_back(server, watchdog) != [old]
    assert "TTIN" not in watchdog.log


def test_spares_that_are_born_over_the_limit_end_the_recycling(sandbox):
    server = Unicorn(sandbox, workers=1, adapter=True)
    watchdog = server.watch(max_rss="1MiB", runaway="off", surge=True)
    watchdog.wait_metric("pool_held", 1, cause="futile")
    assert_count_comes_back(server, watchdog)


def test_gunicorn_gets_no_spare_without_the_adapter(sandbox):
    server = Gunicorn(sandbox, workers=1, adapter=False)
    watchdog = server.watch(max_age="100ms", surge=True)
    watchdog.wait_log("`surge` needs the adapter")
    assert watchdog.metric("signals_total") == 0
