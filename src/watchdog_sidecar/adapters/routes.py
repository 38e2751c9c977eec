"""Names a web request by its framework's route pattern, so that names are few and hold no user data.

The pattern is known only once the framework has routed the request. Until then, the request takes the pattern of the
last request with a similar path. If no framework gives patterns, a request is named by the start of its path.
"""

import re
import sys
from collections.abc import Callable, MutableMapping
from functools import lru_cache, wraps
from typing import Any, Protocol

# Keys in the WSGI environ or the ASGI scope. Their values are plain, since some apps copy or pickle that mapping.
_REQUEST, _MOUNTS = "watchdog_sidecar.request", "watchdog_sidecar.mounts"

# A segment that is not a plain word or a version: it has a digit or a symbol, crowded capitals, or is long.
_ID_LIKE = re.compile(r"/(?!v\d+(?:/|$))(?:[^/]*?(?:[^A-Za-z_./-]|[A-Z][^/]?[A-Z])|[^/]{33})[^/]*")
# The first word after any `/api/v2`. A later one could be somebody's name.
_AFTER_THE_START = re.compile(r"^((?:/api|/v\d+)*/(?!(?:api|v\d+)/)[^/]*(?:/:id)*)/(?!:id(?:/|$)).+")
_MAX_PATH_CHARS = 256
_MOST_SHAPES = 1024


class Routed(Protocol):
    method: str
    path: str
    name: str

    def rename(self, name: str) -> None: ...


_name_by_shape: dict[str, str] = {}
_noted: set[object] = set()  # our wrappers around the frameworks' routing methods
running: dict[int, Routed] = {}  # requests in progress whose route a framework may still report, by id


@lru_cache(maxsize=256)
def _shape_and_start(method: str, path: str) -> tuple[str, str]:
    shape = _ID_LIKE.sub("/:id", path[:_MAX_PATH_CHARS])
    start = _AFTER_THE_START.sub(r"\1/*", shape)
    return f"{method} {shape}", f"{method} {start}"


def first_name(request: Routed, method: str, path: str, carrier: MutableMapping[str, Any] | None) -> str:
    """The request's name until its route is known.

    `carrier` is the request's environ or scope. The caller must remove the request from `running` when it ends.
    """
    request.method = method
    shape, name = _shape_and_start(method, path)
    if _noted and carrier is not None:
        if _name_by_shape:
            name = _name_by_shape.get(shape) or f"{method} *"
        request.path, request.name = path, name
        carrier[_REQUEST] = key = id(request)
        running[key] = request
    return name


def note_route(carrier: MutableMapping[str, Any], pattern: str) -> None:
    request = running.get(carrier.get(_REQUEST, 0))
    if request and (name := f"{request.method} {pattern}") != request.name:
        if len(_name_by_shape) >= _MOST_SHAPES:
            _name_by_shape.clear()
        request.name = _name_by_shape[_shape_and_start(request.method, request.path)[0]] = name
        request.rename(name)


def note_routes_of_frameworks() -> None:
    """Call it once the app is loaded."""
    _wrap("django.core.handlers.base", "BaseHandler", "resolve_request", _of_django)
    _wrap("flask.app", "Flask", "preprocess_request", _of_flask)
    _wrap("starlette.routing", "Mount", "handle", _of_a_starlette_mount)
    _wrap("starlette.routing", "Route", "handle", _of_starlette)
    _wrap("fastapi.routing", "APIRoute", "handle", _of_starlette)
    _wrap("aiohttp.web_urldispatcher", "UrlDispatcher", "resolve", _of_aiohttp)


def _wrap(module: str, class_name: str, method: str, noting: Callable[[Any], Any]) -> None:
    owner = getattr(sys.modules.get(module), class_name, None)
    if (stock := getattr(owner, method, None)) and stock not in _noted:
        setattr(owner, method, wrapper := wraps(stock)(noting(stock)))
        _noted.add(wrapper)


def _of_django(stock: Any) -> Any:
    def resolve_request(self: Any, request: Any) -> Any:
        match = stock(self, request)
        note_route(getattr(request, "scope", request.META), "/" + (match.route or "").lstrip("^"))
        return match

    return resolve_request


def _of_flask(stock: Any) -> Any:
    flask = sys.modules["flask"]

    def preprocess_request(*arguments: Any, **keywords: Any) -> Any:
        if flask.has_request_context() and (rule := flask.request.url_rule):
            note_route(flask.request.environ, rule.rule)
        return stock(*arguments, **keywords)

    return preprocess_request


def _of_a_starlette_mount(stock: Any) -> Any:
    async def handle(self: Any, scope: Any, receive: Any, send: Any) -> None:
        if _REQUEST in scope:
            scope[_MOUNTS] = scope.get(_MOUNTS, "") + self.path
            if not self.routes:  # static files, or another framework
                note_route(scope, f"{scope[_MOUNTS]}/*")
        await stock(self, scope, receive, send)

    return handle


def _of_starlette(stock: Any) -> Any:
    async def handle(self: Any, scope: Any, receive: Any, send: Any) -> None:
        # Newer FastAPIs keep an included router's prefix apart from its routes.
        with_prefix = getattr(scope.get("fastapi", {}).get("effective_route_context"), "path", "")
        note_route(scope, scope.get(_MOUNTS, "") + (with_prefix or self.path))
        await stock(self, scope, receive, send)

    return handle


def _of_aiohttp(stock: Any) -> Any:
    async def resolve(self: Any, request: Any) -> Any:
        match = await stock(self, request)
        if (resource := match.route.resource) is not None:
            note_route(vars(request), resource.canonical)
        return match

    return resolve
