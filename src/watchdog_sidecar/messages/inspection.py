"""A close look at one process, for its runtime."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

# A runtime's `marker` finds the open files that matter to it, and tells the host what else to look at.
GUNICORN_MARKER = re.compile(r"/wgunicorn-")  # a worker's heartbeat
PHP_FPM_MARKER = re.compile(r"\.ph(?:p|ar)(?: \(deleted\))?$")  # open for as long as a request runs
UWSGI_MARKER = re.compile("(?!)")  # none
CELERY_MARKER = re.compile("(?!)celery")  # none either, but it must differ from uWSGI's
SHELLS = frozenset(("sh", "bash", "dash", "ash", "zsh"))
PM2 = re.compile(r"^PM2 v\d|^\S*node \S*/pm2-(?:runtime|docker)\b")  # its daemon, or its foreground mode


@dataclass(frozen=True, slots=True)
class Serving:
    """How a booted web worker serves. What cannot be read, or does not apply to its server, has its default."""

    version: tuple[int, ...] | None = None  # of the server
    # Its settings, with `_` for `-`. None where a title has replaced its command line, or its config is unreadable.
    options: Mapping[str, str] | None = None
    # For each epoll that waits on the server's listener, so not one of the app's own: what else wakes it, of
    # "pipe", "eventfd" and "socketpair".
    pollers: tuple[frozenset[str], ...] | None = None
    own_listener: bool = False  # it listens on a socket that its master does not have
    extensions: frozenset[str] = frozenset()  # the Python packages whose compiled code it has loaded
    newest_code: tuple[float, str] | None = None  # when the app's code on disk last changed, and in which file
    kept_connections: bool = False  # the client of its pool leaves connections open between requests


@dataclass(frozen=True, slots=True)
class Inspection:
    """What tells a runtime's workers from its helpers, booted ones from booting ones, and safe stops from others."""

    files: Mapping[int, str]  # descriptor -> what it is open on; read only for a runtime with a `marker`
    marker_mtimes: tuple[float, ...] | None  # of the open files that match it; None where not permitted
    caught: frozenset[str]  # signals with a handler: "TERM" and so on
    ignored: frozenset[str]
    threads: int
    marker_modes: tuple[int, ...] = ()  # the permission bits of the files in `marker_mtimes`
    serving: Serving = Serving()
