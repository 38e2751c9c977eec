"""The steps that the behaviours are made of. Those that look return what was seen, by name."""

import time


def assert_alike(stock, launched):
    names = [name for name in stock | launched if stock.get(name) != launched.get(name)]
    assert not names, "\n".join(f"{name}: stock {stock.get(name)!r}, launched {launched.get(name)!r}" for name in names)


def serving(running, *options, **settings):
    """Start the server, and return its clients once it serves."""
    clients = running.start(*options, **settings)
    clients.wait_until_served()
    return clients


def adapted(running, *options, **settings):
    """The same, but make sure that the comparison is not of two servers without an adapter."""
    clients = serving(running, *options, **settings)
    if running.launched:
        running.wait(lambda: any(report.drains for report in running.reports().values()), "an adapter's report")
    return clients


def labelled(moment, seen):
    return {f"{moment}: {name}": value for name, value in seen.items()}


def finish_work(running):
    """Let the work end, and wait until every client has its outcome."""
    running.sandbox.write("release", "")
    clients = running.clients
    running.rest(10, until=lambda: "waiting" not in clients.work().values())
    clients.leave()

    def all_answered():
        clients.leave()
        return "waiting" not in clients.later_work().values()

    running.rest(10, until=all_answered)


def the_end(running):
    """What a server that is stopping leaves behind."""
    running.clients.leave()
    status = running.exit_status()
    running.rest()
    seen = {"exit status": status, "processes left": bool(running.processes())}
    return seen | running.clients.shutdown_code() | labelled("in the end", running.clients.seen())


def stop_during_work(running):
    """A deploy's stop, with clients of every kind before it, and more during it."""
    clients = running.clients
    clients.begin_work()
    running.signal(running.server.stop)
    seen = labelled("stopping", clients.seen())
    clients.offer_more_work()
    running.rest(0.5)
    seen |= labelled("more work", clients.seen())
    finish_work(running)
    return seen | the_end(running)


def begin_recycle(running):
    worker = running.clients.worker
    running.recycle(worker)
    running.watchdog.wait_log(f"recycling worker {worker}")


def lost_in_a_recycle(running, recycle=True):
    """Recycle the worker that has the clients, and offer more work meanwhile. Returns whatever went wrong."""
    clients, has_master = running.clients, running.server.has_master
    if recycle:
        running.watch()
    clients.begin_work(endless_streams=False)
    if recycle:
        begin_recycle(running)
        time.sleep(0.3)  # in which a server that stops in its own way would close its idle connections
    clients.offer_more_work()
    running.rest()
    if recycle:  # granian sends GOAWAY only once silent clients have had their time
        running.rest(4, until=lambda: not clients.not_told_to_leave())
    finish_work(running)
    faults = {name: outcome for name, outcome in clients.work().items() if outcome != "done"}
    if recycle:
        running.wait(lambda: not running.has_process(clients.worker), "the worker to exit")
        assert "KILL" not in running.watchdog.log
        faults |= dict.fromkeys(clients.not_told_to_leave(), "no GOAWAY")
    if has_master:
        assert clients.serve_one() == "done", running.log
        running.rest(10, until=lambda: "not begun" not in clients.later_work().values())
    # Without a master, newcomers are for another server. An HTTP/2 client that is told in time goes elsewhere too.
    harmless = {"done", "sent away", "unprocessed"} | (set() if has_master else {"refused", "not begun"})
    return faults | {name: outcome for name, outcome in clients.later_work().items() if outcome not in harmless}
