"""The test app, as WSGI and as ASGI. app.ru and app.php do the same.

Files in the working directory steer it: it boots only without `broken`, and once `stall` is gone.

    /              2 ms of work; the reply is the worker's pid
    /stream        the same, with the work between two parts of the reply
    /sleep/N       N seconds of work
    /leak/N        the same, after taking 20 MiB for good
    /hold          creates `holding.PID`, and works until `release` exists
    /heavy/hold    the same, after taking 30 MiB for good
    /heavy/stream  the same, as a reply of unknown length whose first part is sent at once
    /endless       a reply of unknown length, with a part every 50 ms for ever
    /silent        the same, but no part follows the first for an hour

Its shutdown code creates `shut-down.PID`.
"""

import atexit
import os
import time

kept = []
STREAMED = ("/stream", "/heavy/stream", "/endless", "/silent")

if os.path.exists("broken"):
    open(f"failed.{os.getpid()}", "w").close()
    raise ImportError("broken on purpose")
time.sleep(float(os.environ.get("BOOT_SECONDS", 0)))
while os.path.exists("stall"):
    open(f"stalled.{os.getpid()}", "w").close()
    time.sleep(0.02)


def mark(name):
    open(f"{name}.{os.getpid()}", "w").close()


def pauses(path):
    if path.startswith("/heavy/"):
        kept.append(b"x" * (30 << 20))
    if path == "/hold" or path.startswith("/heavy/"):
        mark("holding")
        while not os.path.exists("release"):
            yield 0.02
    elif path in ("/endless", "/silent"):
        while True:
            yield 0.05 if path == "/endless" else 3600
    elif path.startswith("/leak/"):
        kept.append(b"x" * (20 << 20))
        yield float(path[6:])
    else:
        yield float(path[7:]) if path.startswith("/sleep/") else 0.002


def wsgi(environ, start_response):
    environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    path, pid = environ["PATH_INFO"], b"%d" % os.getpid()
    if path in ("/endless", "/silent"):
        atexit.register(mark, "shut-down")
        start_response("200 OK", [])
        yield pid
        for pause in pauses(path):
            yield b" "
            time.sleep(pause)
    start_response("200 OK", [] if path == "/heavy/stream" else [("Content-Length", str(len(pid) + 1))])
    if path in STREAMED:
        yield pid
        pid = b""
    for pause in pauses(path):
        time.sleep(pause)
    yield pid + b"\n"


async def asgi(scope, receive, send):
    import asyncio

    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        mark("shut-down")
        return await send({"type": "lifespan.shutdown.complete"})
    while (await receive()).get("more_body"):
        pass
    pid = b"%d" % os.getpid()
    start = {"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/plain")]}
    if streamed := scope["path"] in STREAMED:
        await send(start)
        await send({"type": "http.response.body", "body": pid, "more_body": True})
    for pause in pauses(scope["path"]):
        if scope["path"] == "/endless":
            await send({"type": "http.response.body", "body": b" ", "more_body": True})
        await asyncio.sleep(pause)
    if not streamed:
        await send(start)
    return await send({"type": "http.response.body", "body": b"\n" if streamed else pid + b"\n"})
