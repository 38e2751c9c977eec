"""The app of deployment.yaml. Each request for /leak keeps 10 MiB."""

kept = []


def app(environ, start_response):
    environ["wsgi.input"].read()
    if environ["PATH_INFO"] == "/leak":
        kept.append(b"x" * 10 * 2**20)
    start_response("200 OK", [("Content-Length", "3")])
    return [b"ok\n"]
