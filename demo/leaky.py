"""A WSGI app that keeps 128 KiB for every request."""

kept = []


def app(environ, start_response):
    environ["wsgi.input"].read()
    kept.append(b"x" * 128 * 1024)
    start_response("200 OK", [("Content-Length", "3")])
    return [b"ok\n"]
