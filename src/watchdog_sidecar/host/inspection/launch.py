"""A server's settings, from its command line, its environment and its config file. Nothing there is run."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise

from watchdog_sidecar.host.files import View
from watchdog_sidecar.host.inspection.descriptors import parent_folder
from watchdog_sidecar.host.rights import users_of

_MAX_CONFIG_BYTES = 1 << 20
# Only these are kept, since others may be passwords.
_WANTED = {
    *("worker_class", "threads", "timeout", "graceful_timeout", "preload", "preload_app", "config"),
    *("async", "asyncio", "tornado", "coroae", "gevent", "loop", "lazy", "lazy_apps"),
}
_GUNICORN_SHORT = {"-k": "worker_class", "-t": "timeout", "-c": "config"}
# `name = value` in Python or ini, `name: value` in YAML or JSON, `<name>value</name>` or `<name/>` in XML.
_SETTING = re.compile(r"""^[ \t]*["<]?([\w-]+)(?:"?[ \t]*[=:]|/?>)[ \t]*["']?([^\s"',<#;]*)""", re.MULTILINE)
_UWSGI_CONFIG = re.compile(r"([^=]+\.(?:ini|ya?ml|json|xml))(?::\w+)?$")  # it may name a section


def _words(path: str) -> list[str]:
    with suppress(OSError), open(path, "rb") as file:
        return re.findall(r"[^\0 ][^\0]*", os.fsdecode(file.read()))  # a title is padded with NULs or spaces
    return []


def arguments(folder: str) -> list[str]:
    """The process's command line. If the process has set a title, that title comes as one word."""
    return _words(f"{folder}/cmdline")


def environment(folder: str) -> dict[str, str]:
    """The process's environment. Empty if it may not be read, or a process title has overwritten it."""
    return dict(word.partition("=")[::2] for word in _words(f"{folder}/environ"))


def launched_as(folder: str) -> str:
    """The process that loaded a worker's config and code: its master, if the worker has since become another user."""
    with suppress(OSError):
        master = parent_folder(folder)
        if users_of(master) != users_of(folder) and arguments(master) == arguments(folder):
            return master
    return folder


def _wanted(settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    named = ((name.lower().replace("-", "_"), value) for name, value in settings)
    return {name: value for name, value in named if name in _WANTED}


def _from_words(words: list[str], short: dict[str, str]) -> dict[str, str]:
    settings = []
    for word, following in pairwise([*words, ""]):
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            settings.append((name, value or following))
        elif word[:2] in short:
            settings.append((short[word[:2]], word[2:] or following))
    return _wanted(settings)


def _from_file(folder: str, path: str) -> dict[str, str] | None:
    """The settings in a config file.

    A relative path is tried from $PWD first, since the server may have changed its folder after it started.
    """
    for place in (os.path.join(environment(folder).get("PWD", ""), path), path):
        with suppress(OSError):
            if (content := View.of(folder).read(place, _MAX_CONFIG_BYTES)[1]) is not None:
                return _wanted(_SETTING.findall(content.decode(errors="replace")))
    return None


def gunicorn_options(folder: str) -> dict[str, str]:
    """gunicorn's settings. If a process title hides the command line, only those in ./gunicorn.conf.py are found."""
    words = [*environment(folder).get("GUNICORN_CMD_ARGS", "").split(), *arguments(folder)]
    given = _from_words(words, _GUNICORN_SHORT)
    config = given.pop("config", "gunicorn.conf.py").removeprefix("file:")
    return (_from_file(folder, config) or {}) | given


def celery_options(folder: str) -> dict[str, str] | None:
    """None if the environment is unknown. Celery's process title, which starts with a bracket, overwrites it."""
    variables = environment(folder)
    if not variables or "".join(arguments(folder)).startswith("["):
        return None
    return {"remap_sigterm": remap} if (remap := variables.get("REMAP_SIGTERM")) else {}


def uwsgi_options(folder: str) -> dict[str, str] | None:
    words = arguments(folder)
    variables = {name[6:]: value for name, value in environment(folder).items() if name.startswith("UWSGI_")}
    if len(words) < 2 and not variables:
        return None
    options = _wanted(variables.items())
    for word in [*words, *variables.values()]:
        if config := _UWSGI_CONFIG.search(word):
            if (settings := _from_file(folder, config[1])) is None:
                return None
            options |= settings
    return options | _from_words(words, {})
