"""Details of one process that its runtime needs: signal handlers, open files and server settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

# A runtime's `marker` matches the open files that matter to it. The host also tells by the marker which server's
# settings to read.
GUNICORN_MARKER = re.compile(r"/wgunicorn-")  # a worker's heartbeat
PHP_FPM_MARKER = re.compile(r"\.ph(?:p|ar)(?: \(deleted\))?$")  # open for as long as a request runs
UWSGI_MARKER = re.compile("(?!)")  # matches no file
CELERY_MARKER = re.compile("(?!)celery")  # matches no file either, but must differ from uWSGI's marker
SHELLS = frozenset(("sh", "bash", "dash", "ash", "zsh"))
PM2 = re.compile(r"^PM2 v\d|^\S*node \S*/pm2-(?:runtime|docker)\b")  # its daemon, or its foreground mode


@dataclass(frozen=True, slots=True)
class Serving:
    """How a booted web worker serves. A field keeps its default if it cannot be read or does not apply."""

    version: tuple[int, ...] | None = None  # of the server
    # The server's settings, with `_` for `-`. None if a title has replaced its command line, or its config is
    # unreadable.
    options: Mapping[str, str] | None = None
    # One entry for each epoll that waits on the server's listener; the app's own epolls are left out. The entry says
    # what else wakes that epoll: "pipe", "eventfd" or "socketpair".
    pollers: tuple[frozenset[str], ...] | None = None
    own_listener: bool = False  # it listens on a socket that its master does not have
    extensions: frozenset[str] = frozenset()  # the Python packages whose compiled code it has loaded
    newest_code: tuple[float, str] | None = None  # when the app's code on disk last changed, and in which file
    kept_connections: bool = False  # the web server in front keeps FastCGI connections open between requests


@dataclass(frozen=True, slots=True)
class Inspection:
    """The facts that tell workers from helpers, booted workers from booting ones, and safe stops from unsafe ones."""

    files: Mapping[int, str]  # descriptor -> what it is open on; read only for a runtime with a `marker`
    marker_mtimes: tuple[float, ...] | None  # of the open files that match the marker; None without permission
    caught: frozenset[str]  # signals with a handler: "TERM" and so on
    ignored: frozenset[str]
    threads: int
    marker_modes: tuple[int, ...] = ()  # the permission bits of the files in `marker_mtimes`
    serving: Serving = Serving()
