"""Apps that do nothing but reply with the worker's pid."""

import os

BODY = b"%d\n" % os.getpid()
LENGTH = str(len(BODY))


def wsgi(environ, start_response):
    start_response("200 OK", [("Content-Length", LENGTH)])
    return [BODY]


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", LENGTH.encode())]})
        await send({"type": "http.response.body", "body": BODY})
