"""What the gunicorn and Rack adapters add to a request, in microseconds of CPU.

A real request varies by far more than that, so the adapter's own code is timed around a request that does
nothing, writing to a real counter file, less the same calls without the adapter. Each figure is the best of many
rounds. A path that the adapter has not seen lately costs more, since its ids must be taken out.
"""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle
from types import SimpleNamespace
from unittest.mock import patch

from gunicorn.config import Config
from gunicorn.http import wsgi as gunicorn_wsgi

from benchmarks.isolation import isolate
from benchmarks.queue_adapters import RUBY, cost
from harness.web_servers import RUBY_LIB
from watchdog_sidecar.adapters.asgi import counted
from watchdog_sidecar.adapters.drain import Drain
from watchdog_sidecar.adapters.gunicorn.wsgi import WatchedWsgi

PATHS = {"one path": 1, "a new id each time": 5_000}
HEADERS = ["host", "user-agent", "accept", "accept-encoding", "accept-language", "cookie", "x-forwarded-for"]

RACK = """
require "unicorn"
require "puma"
require "watchdog_sidecar/rack"
include WatchdogSidecar
paths = Array.new(ARGV[0].to_i) { |id| "/orders/#{id}/items" }
env, turn = { "REQUEST_METHOD" => "GET" }, 0
client = Struct.new(:env).new(env)
request = Class.new do
  %i[read env].each { |name| define_method(name) { env } }
  def handle_request(client, lines, count); end
end

server = Class.new { def process_client(_) = @request.read }
unicorns = [[Class.new(server) { prepend UnicornHooks::Server }, Class.new(request) { prepend UnicornHooks::Request }],
            [server, request]].map { |kind, its| kind.new.tap { _1.instance_variable_set(:@request, its.new) } }
with, without = unicorns.map do |unicorn|
  cost { env["REQUEST_PATH"] = paths[(turn += 1) % paths.size].dup; unicorn.send(:process_client, nil) }
end
puts with - without

with, without = [Class.new(request) { prepend PumaHooks }, request].map(&:new).map do |puma|
  puma.instance_variable_set(:@watchdog_watching, true)
  cost { env["REQUEST_PATH"] = paths[(turn += 1) % paths.size].dup; puma.handle_request(client, nil, 1) }
end
puts with - without
"""


def paths(count: int) -> Callable[[], str]:
    return cycle([f"/orders/{number}/items" for number in range(count)]).__next__


def wsgi(path: Callable[[], str]) -> float:
    config, request, response = Config(), SimpleNamespace(), SimpleNamespace()
    environ = {"REQUEST_METHOD": "GET", "SCRIPT_NAME": "", "HTTP_ACCEPT": "x"}

    def one_request() -> None:
        environ["PATH_INFO"] = path()
        gunicorn_wsgi.create(request)
        config.post_request(None, request, environ, response)

    with patch.object(gunicorn_wsgi, "create", lambda _: (response, environ)):
        without = cost(one_request)
        watched = WatchedWsgi.__new__(WatchedWsgi)
        watched.cfg, watched.wsgi, watched.drain = config, None, Drain("benchmark")
        with suppress(NotImplementedError):  # it sets its hooks, and then has no worker class to run
            watched.run()
        return cost(one_request) - without


def asgi(path: Callable[[], str]) -> float:
    headers = [(name.encode(), b"x") for name in HEADERS]
    scope = {"type": "http", "method": "GET", "headers": headers}

    async def send(_: object) -> None:
        pass

    async def bare(_scope: object, _receive: object, send: Callable) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b""})

    def one_request(app: Callable) -> None:
        scope["path"] = path()
        with suppress(StopIteration):
            app(scope, None, send).send(None)

    async def in_a_task() -> float:
        counting = counted(bare, Drain("benchmark"), asyncio.get_running_loop())
        return cost(lambda: one_request(counting)) - cost(lambda: one_request(bare))

    return asyncio.run(in_a_task())


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.environ["WATCHDOG_COUNTER_DIR"] = folder
        for case, count in PATHS.items():
            rack = subprocess.check_output(["ruby", "-I", RUBY_LIB, "-e", RUBY + RACK, str(count)]).split()
            figures = {"gunicorn, WSGI": wsgi(paths(count)), "gunicorn, ASGI": asgi(paths(count))}
            for name, figure in (figures | dict(zip(("unicorn", "puma"), map(float, rack), strict=True))).items():
                print(f"{name}, {case}: {figure:.1f} µs")


if __name__ == "__main__":
    isolate()
    main()
