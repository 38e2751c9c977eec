"""Runs a leaky app under gunicorn, some load and the watchdog, and counts the requests that fail."""

import argparse
import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event

CLIENTS = 4
CONFIG = """\
listen: {listen}
pools:
  web:
    runtime: gunicorn
    match: {{pidfile: gunicorn.pid}}  # this gunicorn and no other
    max_rss: 60MiB..80MiB
"""


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen([sys.executable, "-m", *arguments], start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def post(port):
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("POST", "/", b"x=1")
            return connection.getresponse().read() == b"ok\n"
    except (OSError, http.client.HTTPException):
        return False


def client(port, stop):
    outcomes = Counter()
    while not stop.wait(0.015):
        outcomes["served" if post(port) else "failed"] += 1
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--listen", default="off", metavar="HOST:PORT", help="serve /metrics and the status page")
    options = parser.parse_args()
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config = CONFIG.format(listen=options.listen)
        (folder / "watchdog.yaml").write_text(config)
        print(f"3 gunicorn workers leak 128 KiB a request, under {CLIENTS} clients that never retry.\n\n{config}")
        sys.stdout.flush()
        place = {"cwd": folder, "env": {**os.environ, "WATCHDOG_COUNTER_DIR": str(folder), "HOME": str(folder)}}
        place["env"].pop("XDG_RUNTIME_DIR", None)  # with HOME, where gunicorn puts its control socket
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            gunicorn = ["gunicorn", "-w", "3", "-b", f"fd://{listener.fileno()}", "-p", "gunicorn.pid"]
            gunicorn += ["-c", "python:watchdog_sidecar.adapters.gunicorn", "--log-level", "warning"]
            gunicorn += ["--pythonpath", str(Path(__file__).resolve().parent), "leaky:app"]
            stack.enter_context(running(*gunicorn, pass_fds=[listener.fileno()], **place))
        if not post(port):
            sys.exit("gunicorn did not start")
        watchdog = stack.enter_context(running("watchdog_sidecar", "-c", "watchdog.yaml", stderr=sys.stdout, **place))
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(client, port, stop) for _ in range(CLIENTS)]
            deadline = time.monotonic() + options.seconds
            while time.monotonic() < deadline and watchdog.poll() is None and not stop.is_set():
                time.sleep(0.1)
            stop.set()
    outcomes = sum((each.result() for each in clients), Counter())
    print(f"\n{outcomes['served']:,} requests served, {outcomes['failed']:,} failed")
    # On a busy machine, a short demo can end before the watchdog has started.
    sys.exit(1 if outcomes["failed"] or watchdog.returncode not in (0, -signal.SIGTERM) else 0)


if __name__ == "__main__":
    main()
