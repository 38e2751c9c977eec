"""The app of deployment.yaml. Each request for /leak keeps 10 MiB."""

kept = []


def app(environ, start_response):
    environ["wsgi.input"].read()
    if environ["PATH_INFO"] == "/leak":
        kept.append(b"x" * 10 * 2**20)
    start_response("200 OK", [("Content-Length", "3")])
    return [b"ok\n"]


async def asgi(scope, receive, send):
    """The same for uvicorn: `uvicorn --lifespan=off example:asgi`."""
    while (await receive()).get("more_body"):
        pass
    if scope["path"] == "/leak":
        kept.append(b"x" * 10 * 2**20)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"3")]})
    await send({"type": "http.response.body", "body": b"ok\n"})
