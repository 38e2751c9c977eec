"""The suite's web app, as WSGI and as ASGI. The other apps in this folder do the same.

    /            answers with the worker's pid and a newline
    /long/NAME   creates the file `NAME.PID`, and answers the same once the file `release` exists
    /stream      sends the pid at once, and the newline after `release`. Its length is unknown
    /events      the same, as an event stream
    /fail        raises an error

It creates `loaded.PID` as it loads, and then fails if the file `broken` exists. Its shutdown code waits while the
file `linger` exists, and creates `ended.PID`.
"""

import atexit
import os
import time

PAUSE = 0.1


def mark(name):
    open(f"{name}.{os.getpid()}", "w").close()


mark("loaded")
if os.path.exists("broken"):
    raise ImportError("broken on purpose")


@atexit.register
def shut_down():
    while os.path.exists("linger"):
        time.sleep(PAUSE)
    mark("ended")


def answer(path):
    """The headers, and the parts of the body. An empty part asks for a pause."""
    if path == "/fail":
        raise RuntimeError("failing on purpose")
    pid = b"%d" % os.getpid()
    if path in ("/stream", "/events"):
        return {"content-type": "text/event-stream" if path == "/events" else "text/plain"}, _held([pid], b"\n")
    headers = {"content-type": "text/plain", "content-length": str(len(pid) + 1)}
    if path.startswith("/long/"):
        mark(path.removeprefix("/long/"))
        return headers, _held([], pid + b"\n")
    return headers, [pid + b"\n"]


def _held(first_parts, last_part):
    yield from first_parts
    while not os.path.exists("release"):
        yield b""
    yield last_part


def wsgi(environ, start_response):
    environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    headers, parts = answer(environ["PATH_INFO"])
    start_response("200 OK", list(headers.items()))
    return _with_pauses(parts)


def _with_pauses(parts):
    for part in parts:
        if part:
            yield part
        else:
            time.sleep(PAUSE)


async def with_async_pauses(parts):
    import asyncio

    for part in parts:
        if part:
            yield part
        else:
            await asyncio.sleep(PAUSE)


async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        mark("lifespan-ended")
        await send({"type": "lifespan.shutdown.complete"})
        return
    while (await receive()).get("more_body"):
        pass
    headers, parts = answer(scope["path"])
    start = {"type": "http.response.start", "status": 200}
    start["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    async for part in with_async_pauses(parts):
        if start:
            await send(start)
            start = None
        await send({"type": "http.response.body", "body": part, "more_body": not part.endswith(b"\n")})
