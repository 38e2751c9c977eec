"""A real redis-server, on loopback and without persistence."""

from harness.programs import need_module, need_program
from harness.sandbox import free_port
from harness.waiting import wait_for


def start_redis(sandbox, *options):
    """Start a server that ends with the sandbox, and return its port."""
    program = need_program("redis-server", "apt install redis-server")
    need_module("redis")
    while True:
        port = free_port()
        command = [program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--appendonly", "no"]
        if _came_up(sandbox.start([*command, *options])):
            return port


def _came_up(server):
    # Ask its log, not the port: what answers there may be another test's server that took the port first.
    def ready():
        return "ready to accept connections" in server.log.read_text().lower()

    wait_for(lambda: server.poll() is not None or ready(), "redis-server to start")
    assert ready() or "Address already in use" in server.log.read_text(), server.log.read_text()
    return ready()
