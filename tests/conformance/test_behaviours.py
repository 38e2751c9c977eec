"""One list of behaviours, on every server. Under the launcher, clients must see what they see of the stock server."""

from signal import SIGINT

import pytest

from tests.conformance.scenes import (
    adapted,
    assert_alike,
    begin_recycle,
    finish_work,
    labelled,
    lost_in_a_recycle,
    stop_during_work,
    the_end,
)
from tests.conformance.servers import SERVERS


def _case(server, *more, suffix=""):
    return pytest.param(server, *more, id=server.name + suffix, marks=[] if server.is_newest else pytest.mark.older)


def on_servers(having="command"):
    return pytest.mark.parametrize("server", [_case(server) for server in SERVERS if getattr(server, having)])


def with_and_without_tls(having="command"):
    servers = [server for server in SERVERS if getattr(server, having)]
    plain = [_case(server, {}) for server in servers]
    secure = [_case(server, {"tls": True}, suffix="-tls") for server in servers if server.tls]
    return pytest.mark.parametrize(("server", "transport"), plain + secure)


@on_servers()
def test_odd_work_and_a_stop_when_idle(server, side_by_side):
    def scene(running):
        seen = adapted(running).try_odd_work()
        running.rest(0.2)
        running.process.send_signal(server.stop)
        return seen | the_end(running)

    assert_alike(*side_by_side(scene))


@with_and_without_tls()
def test_a_stop_during_work(side_by_side, transport):
    def scene(running):
        adapted(running, **transport)
        return stop_during_work(running)

    assert_alike(*side_by_side(scene))


@on_servers()
def test_a_second_signal_when_idle(server, side_by_side):
    """The app's shutdown code waits for it. Otherwise chance would decide how far the first had got."""

    def scene(running):
        adapted(running)
        linger = running.sandbox.write("linger", "")
        running.signal(server.stop)
        running.signal(server.stop)
        linger.unlink()
        return the_end(running)

    assert_alike(*side_by_side(scene))


@with_and_without_tls()
def test_a_second_signal_and_ctrl_c_during_work(server, side_by_side, transport):
    def scene(running):
        clients = adapted(running, **transport)
        clients.begin_work()
        running.signal(server.stop)
        if running.launched or not server.ignores_second_stop:
            running.signal(server.stop)
        seen = labelled("second signal", clients.seen())
        running.signal(SIGINT, reacts_in=3)  # gunicorn gives its workers 2 s
        seen |= labelled("Ctrl+C", clients.seen())
        finish_work(running)
        return seen | the_end(running)

    assert_alike(*side_by_side(scene))


@on_servers(having="reload")
def test_a_reload_when_idle(server, side_by_side):
    def scene(running):
        clients = adapted(running)
        running.signal(server.reload)
        seen = {"afterwards": clients.serve_one()}
        running.rest()
        running.process.send_signal(server.stop)
        return seen | the_end(running)

    assert_alike(*side_by_side(scene))


@with_and_without_tls(having="reload")
def test_a_reload_during_work(server, side_by_side, transport):
    def scene(running):
        clients = adapted(running, **transport)
        clients.begin_work()
        running.signal(server.reload)
        seen = labelled("reloading", clients.seen())
        clients.offer_more_work()
        running.rest(0.5)
        finish_work(running)
        running.rest()
        seen |= {"afterwards": clients.serve_one()} | clients.shutdown_code()
        return seen | labelled("reloaded", clients.seen())

    assert_alike(*side_by_side(scene))


@on_servers(having="stop_timeout")
def test_its_own_time_out_ends_a_stop(server, side_by_side):
    def scene(running):
        clients = adapted(running, server.stop_timeout)
        clients.begin_work()
        running.process.send_signal(server.stop)
        # A time-out in the master and the same in its worker race, so only the master's end is determined.
        status = running.exit_status()
        running.rest()
        return {"exit status": status} | {name: outcome == "done" for name, outcome in clients.work().items()}

    assert_alike(*side_by_side(scene))


@on_servers(having="work_timeout")
def test_its_own_time_out_ends_a_request_or_job(server, side_by_side):
    def scene(running):
        clients = adapted(running, server.work_timeout)
        clients.begin_work()
        running.wait(lambda: "waiting" not in clients.work().values(), "the time-out")
        running.rest()
        return clients.work() | {"afterwards": clients.serve_one()}

    assert_alike(*side_by_side(scene))


@on_servers(having="keep_alive_timeout")
def test_its_own_time_out_closes_an_idle_connection(server, side_by_side):
    def scene(running):
        connection = adapted(running, server.keep_alive_timeout).keep_alive()
        running.rest(5, until=lambda: connection.closed)
        return {"the connection": str(connection)}

    assert_alike(*side_by_side(scene))


@on_servers(having="work_limit")
def test_its_own_limit_ends_a_worker(server, side_by_side):
    def scene(running):
        clients = adapted(running, server.work_limit)
        first = set(running.processes())

        def one_has_ended():
            return not first <= running.processes()

        for _ in range(12):
            if one_has_ended() or clients.serve_one() != "done":
                break
            running.rest(0.2, until=one_has_ended)
        if not server.has_master:
            return {"exit status": running.exit_status()}
        running.rest(10, until=one_has_ended)
        seen = {"a worker has ended": one_has_ended()}
        running.rest()
        return seen | {"afterwards": clients.serve_one()}

    assert_alike(*side_by_side(scene))


@on_servers()
def test_the_exit_status_when_the_app_cannot_load(server, side_by_side):
    def scene(running):
        running.sandbox.write("broken", "")
        running.start(server.one_worker)

        def keeps_trying():
            return len(running.marked("loaded")) > 3 * server.workers

        running.rest(20, until=lambda: keeps_trying() or running.process.poll() is not None)
        return {"exit status": "it keeps trying" if keeps_trying() else running.exit_status()}

    assert_alike(*side_by_side(scene))


@with_and_without_tls()
def test_a_recycle_loses_nothing(side_by_side, transport):
    """The control is the stock server, left in peace."""

    def scene(running):
        adapted(running, **transport)
        return lost_in_a_recycle(running, recycle=running.launched)

    assert side_by_side(scene) == [{}, {}]


@on_servers()
@pytest.mark.parametrize("first", ["recycle", "deploy"])
def test_a_recycle_that_meets_a_deploy_loses_nothing_more(server, side_by_side, first):
    """The control is the deploy alone."""

    def scene(running):
        clients = adapted(running)
        if running.launched:
            running.watch()
        clients.begin_work(endless_streams=False)
        if running.launched and first == "recycle":
            begin_recycle(running)
            running.rest()
        running.signal(server.stop)
        if running.launched and first == "deploy" and running.recycle(clients.worker).wait() == 0:
            running.watchdog.wait_polls()
            running.rest()
        finish_work(running)
        status = running.exit_status()
        running.rest()
        kept = {name for name, outcome in clients.work().items() if outcome == "done"}
        return kept, {"exit status": status, "processes left": bool(running.processes())}

    (kept_by_stock, stock_end), (kept, end) = side_by_side(scene)
    assert kept >= kept_by_stock
    assert_alike(stock_end, end)
