"""The Node adapter, without a watchdog. tests/conformance compares it with the stock server."""

import http.client
import os
import shutil
import signal
import socket
import subprocess
from contextlib import closing

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from harness.asking import ask_to_drain
from harness.installing import from_npm
from harness.launching import launcher
from harness.namespaces import unshare
from harness.node_servers import node
from harness.programs import need_program
from harness.sandbox import free_port, listening
from harness.waiting import wait_for
from harness.watchdog import COMMAND
from watchdog_sidecar.host.counters import parse_report

PLAIN = "const server = http.createServer((request, response) => response.end('ok'));"


class Script:
    """`code` creates `server`, which then listens."""

    def __init__(self, sandbox, code, prefix=(), env=None):
        self.sandbox, self.port = sandbox, free_port()
        listen = f"server.listen({self.port}, '127.0.0.1');"
        script = sandbox.write("script.cjs", f"const http = require('http');\n{code}\n{listen}")
        self.process = sandbox.start([*prefix, launcher(sandbox), node(), script], env=env)
        wait_for(lambda: listening(self.port), lambda: self.log)

    @property
    def log(self):
        return self.process.log.read_text()

    def report(self, condition=lambda report: report.ready):
        def read():
            path = self.sandbox.counter_dir / str(self.process.pid)
            parsed = path.exists() and parse_report(path.read_bytes())
            return parsed and condition(parsed[0]) and parsed[0]

        return wait_for(read, lambda: f"a report; {self.log}")

    def drain(self):
        ask_to_drain(self.process.pid, {"asks": self.report().asks})
        wait_for(lambda: not listening(self.port), "the listener to close")

    def connection(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def get(self, path="/"):
        with self.connection() as connection:
            connection.request("GET", path)
            return connection.getresponse().read()


def output(sandbox, *command, **env):
    done = subprocess.run(command, env=sandbox.env | env, cwd=sandbox.folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize("folder", [None, "adapters", 'my "odd\\ adapters'])
def test_each_launcher_loads_it_and_keeps_the_apps_options(sandbox, folder):
    if folder:
        output(sandbox, *COMMAND, "adapters", folder)
    launch = [sandbox.folder / folder / "exec"] if folder else [*COMMAND, "exec", "--"]
    sandbox.write("package.json", '{"type": "module"}')
    sandbox.write("own.cjs", "globalThis.own = 'mine'")
    script = "[own, process.title, Symbol.for('watchdog-sidecar') in process].join()"
    options = "--require ./own.cjs --title=shop"
    assert output(sandbox, *launch, *launch, node(), "-p", script, NODE_OPTIONS=options) == "mine,shop,true"


def test_npm_and_the_servers_of_tools_are_left_alone(sandbox):
    tool = """
        require('net').createServer().listen('tool.sock').unref();
        const server = require('http').createServer().listen(0, '127.0.0.1', () => setTimeout(() => {
            console.log(process.eventNames().filter((name) => /^SIG/.test(String(name))));
            server.close();
        }, 50));"""
    sandbox.write("tool.js", tool)
    sandbox.write("package.json", '{"scripts": {"build": "node tool.js"}}')
    build = need_program("npm", "apt install npm"), "run", "--silent", "--no-update-notifier", "build"
    assert output(sandbox, launcher(sandbox), *build) == output(sandbox, *build) == "[]"
    assert os.listdir(sandbox.counter_dir) == []


def test_it_counts_requests_and_names_the_oldest_without_user_data(sandbox):
    script = Script(sandbox, "const server = http.createServer((q, response) => q.url === '/' && response.end());")
    script.get()
    with socket.create_connection(("127.0.0.1", script.port)) as client:
        client.sendall(b"GET /users/4711?name=ada HTTP/1.1\r\nHost: x\r\n\r\nGET /queued HTTP/1.1\r\nHost: x\r\n\r\n")
        report = script.report(lambda report: report.busy == 2)
        assert (report.jobs, report.job) == (1, "GET /users/:id")
    assert script.report(lambda report: report.busy == 0).jobs == 3


def test_the_report_comes_back_after_its_folder_has_vanished(sandbox):
    script = Script(sandbox, PLAIN)
    script.report()
    shutil.rmtree(sandbox.counter_dir)
    assert script.get() == b"ok"
    script.report(lambda report: report.jobs == 1)
    assert script.log == ""


@pytest.mark.parametrize("spoil", ["mount -t tmpfs -o ro none counters", "mount -t tmpfs -o size=4k none counters"])
def test_a_full_or_read_only_folder_harms_nothing(sandbox, spoil):
    fill = "head -c 4096 /dev/zero 2>/dev/null | tee counters/filler >/dev/null 2>&1"
    script = Script(sandbox, PLAIN, prefix=[*unshare("--mount"), "sh", "-c", f'{spoil} && {fill}; exec "$@"', "sh"])
    assert [script.get(), script.get()] == [b"ok", b"ok"]
    assert script.log == ""


@pytest.mark.parametrize(
    "head",
    [
        "response.setHeader('connection', 'keep-alive'); response.setHeader('set-cookie', ['a', 'b'])",
        "response.writeHead(200, 'Fine', {connection: 'keep-alive', 'set-cookie': ['a', 'b']})",
        "response.writeHead(200, ['set-cookie', 'a', 'Connection', 'keep-alive', 'set-cookie', 'b'])",
        "response.writeHead(200, [['set-cookie', 'a'], ['Connection', 'keep-alive'], ['set-cookie', 'b']])",
    ],
)
def test_a_drain_sends_clients_away_even_if_the_app_would_keep_them(sandbox, head):
    script = Script(sandbox, f"const server = http.createServer((_, response) => {{ {head}; response.end(); }});")
    with script.connection() as connection:
        connection.request("GET", "/")
        connection.getresponse().read()
        script.drain()
        connection.request("GET", "/")
        headers = connection.getresponse().headers
    assert (headers.get_all("connection"), headers.get_all("set-cookie")) == (["close"], ["a", "b"])
    assert script.process.wait() == -signal.SIGTERM


def test_websockets_and_event_streams_are_closed_after_the_last_request(sandbox):
    code = """
        const server = http.createServer((request, response) => {
            const timer = setInterval(() => response.write('.'), 20);
            if (request.url === '/stream') process.on('SIGUSR2', () => response.end(String(clearInterval(timer))));
        });
        new (require('ws').Server)({server}).on('connection', (ws) => ws.on('message', () => ws.send('up')));
        process.on('SIGTERM', () => server.close((error) => process.exit(error ? 1 : 7)));"""
    script = Script(sandbox, code, env={"NODE_PATH": str(from_npm("ws@8"))})
    websocket = connect(f"ws://127.0.0.1:{script.port}", proxy=None)
    with websocket, script.connection() as events, script.connection() as stream:
        events.request("GET", "/events", headers={"Accept": "text/event-stream"})
        stream.request("GET", "/stream")
        replies = events.getresponse(), stream.getresponse()
        assert script.report(lambda report: report.busy).busy == 1
        script.drain()
        replies[1].read(150)  # which takes longer than a silent client is waited for
        websocket.send("still there?")
        assert websocket.recv() == "up"
        script.process.send_signal(signal.SIGUSR2)
        assert [reply.read().strip(b".") for reply in replies] == [b"", b"undefined"]
        with pytest.raises(ConnectionClosed, match="1012"):
            websocket.recv()
    assert script.process.wait() == 7, script.log


def test_clients_in_the_backlog_of_a_busy_process_are_served(sandbox):
    code = """
        const server = http.createServer((request, response) => {
            while (!require('fs').existsSync('release'));
            response.end('ok');
        });"""
    script = Script(sandbox, code)
    asks = script.report().asks
    clients = [http.client.HTTPConnection("127.0.0.1", script.port, timeout=60) for _ in range(10)]
    for client in clients:
        client.request("GET", "/")
        script.report(lambda report: report.busy)
    ask_to_drain(script.process.pid, {"asks": asks})
    sandbox.write("release", "")
    assert [client.getresponse().read() for client in clients] == [b"ok"] * 10


def test_a_primary_that_serves_too_is_no_worker_and_its_workers_get_no_message_of_ours(sandbox):
    code = f"""
        const cluster = require('cluster');
        {PLAIN}
        process.on('message', console.log);
        if (cluster.isWorker) return server.listen({free_port()}, '127.0.0.1');
        server.on('listening', () => setTimeout(() => cluster.fork(), 100));"""
    script = Script(sandbox, code)

    def reports():
        return [parse_report(path.read_bytes()) for path in sandbox.counter_dir.glob("[0-9]*")]

    wait_for(lambda: [parsed and parsed[0].replaced for parsed in reports()] == ["no"], "the worker's report alone")
    assert script.log == ""


def test_an_error_in_the_adapter_does_not_reach_the_app(sandbox):
    script = Script(sandbox, f"{PLAIN} server.on('request', () => server.emit('stream', 'an event of its own'));")
    assert [script.get(), script.get()] == [b"ok", b"ok"]
    report = script.report(lambda report: not report.drains)
    assert report.why.startswith("it ran into TypeError")
    assert script.log.count("the node adapter stays out") == 1


def test_fastify_and_socket_io_are_drained_and_then_close_in_their_own_way(sandbox):
    """socket.io takes the server's listeners over, and each of the two closes the server."""
    code = """
        const app = require('fastify')().get('/', async () => String(app.server.address().port));
        const io = require('socket.io')(app.server);
        app.addHook('onClose', async () => console.log('closed'));
        process.on('SIGTERM', () => app.close().then(() => io.close()).then(() => process.exit(7)));
        const server = { listen: (port, host) => app.listen({ port, host }) };"""
    script = Script(sandbox, code, env={"NODE_PATH": str(from_npm("fastify@5", "socket.io@4"))})
    with script.connection() as connection:
        connection.request("GET", "/")
        connection.getresponse().read()
        script.drain()
        connection.request("GET", "/")
        assert int(connection.getresponse().read()) == script.port
    assert (script.process.wait(), script.log) == (7, "closed\n")
