"""Names a web request by its route, so that names are few and hold no user data."""

import re
import sys
from collections.abc import MutableMapping
from functools import lru_cache
from typing import Any

# Where a framework's route pattern is left, in the WSGI environ or the ASGI scope.
ROUTE_KEY = "watchdog_sidecar.route"

# A segment that is not a plain word or a version: it has a digit or a symbol, crowded capitals, or is long.
_ID_LIKE = re.compile(r"/(?!v\d+(?:/|$))(?:[^/]*?(?:[^A-Za-z_./-]|[A-Z][^/]?[A-Z])|[^/]{33})[^/]*")
_MAX_PATH_CHARS = 256


def without_ids(path: str) -> str:
    return _ID_LIKE.sub("/:id", path[:_MAX_PATH_CHARS])


@lru_cache(maxsize=256)
def path_name(method: str, path: str) -> str:
    return f"{method} {without_ids(path)}"


def asgi_route(scope: MutableMapping[str, Any]) -> str | None:
    """The pattern that Django, Starlette or FastAPI matched."""
    route: str | None = scope.get(ROUTE_KEY) or getattr(scope.get("route"), "path", None)
    # Under a mount the pattern is relative, and the prefix is the real path.
    prefix = scope.get("root_path")
    return without_ids(prefix) + route if route and prefix else route


def note_django_routes() -> None:
    """Django keeps the route on a request object that the server never sees. Call once the app is loaded."""
    handler: Any = getattr(sys.modules.get("django.core.handlers.base"), "BaseHandler", None)
    if not (resolve := getattr(handler, "resolve_request", None)):
        return

    def resolve_request(self: Any, request: Any) -> Any:
        match = resolve(self, request)
        getattr(request, "scope", request.META)[ROUTE_KEY] = "/" + (match.route or "").lstrip("^")
        return match

    handler.resolve_request = resolve_request


def note_flask_routes(app: Any) -> Any:
    """Wrap a WSGI app. Flask drops its request before it returns, but after it starts the response."""
    if "flask" not in sys.modules:
        return app

    def noting(environ: dict[str, Any], start_response: Any) -> Any:
        def start(*arguments: Any, **keywords: Any) -> Any:
            if rule := getattr(environ.get("werkzeug.request"), "url_rule", None):
                prefix = environ["SCRIPT_NAME"]
                environ[ROUTE_KEY] = without_ids(prefix) + rule.rule if prefix else rule.rule
            return start_response(*arguments, **keywords)

        return app(environ, start)

    return noting
