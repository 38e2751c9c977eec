"""Sorts workers into apps, and finds the `match` that tells each app from the others of its runtime.

A match must hold again after a restart, and must not reveal a password. So it uses only those parts of a command line
that are known to name an app, and never just any word in which two command lines differ.
"""

import pwd
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, count
from statistics import median_low
from typing import NamedTuple

from watchdog_sidecar.runtimes.model import Runtime
from watchdog_sidecar.servers.finding import Found

SAME_SIZE = 1.5  # sizes within this factor of each other count as the same
_OPTIONS = "-[AQqcCrb]|--(?:app|module|wsgi-file|name|tag|queues?|config|ini|require|chdir|bind)"
# An option's value. It must not be another option (Huey's `-q -f`), a URL, which may hold a password, a count (Celery's
# `-c 4`) or code (`python -c from ...`).
_VALUE = r"(?!-|\S*://|\d+\b(?!\.\d)|from |import )[\w./,:-]+"
_APP_OBJECT = r":(?:\w+_)?(?:app|application|api|server|[aw]sgi)|\.(?:[aw]sgi|tasks|huey)"
# Patterns that name an app, the best first. The group is the name, and the whole match goes into the config.
_NAMES = (
    re.compile(r"(?:(?<=^gunicorn: master )|(?<=\) ))\[([^(\[\]=@]+)[(\]]"),  # or puma 6 (tcp://...) [shop]
    re.compile(r"(?<=\d) ([^\s=@]+) \[(?=\d+ of \d+ busy)"),  # sidekiq 7.3.9 shop [0 of 5 busy]
    re.compile(r": pool (\S+)$"),  # php-fpm: pool shop
    re.compile(rf"(?<= )([\w.]+)(?:{_APP_OBJECT})(?![\w.@])"),  # shop:app, shop.wsgi
    re.compile(r"\b(?:dramatiq|rq worker|huey_consumer(?:\.py)?) (\w[\w.]*)(?= |$)"),  # a module or a queue
    re.compile(r"(?<= )([\w./-]+)\.[cm]?[jt]s(?= |$)"),  # node shop.js
    re.compile(rf"(?<=[ (])(?:{_OPTIONS})[ =]({_VALUE})(?=[ )]|$)"),
    re.compile(r"--port[ =](\d+)"),
    re.compile(r"(?<=[ (])([\w./-]+)\.(?:ini|conf|ru)(?=[ )]|$)"),  # uwsgi shop.ini
    re.compile(r"^(/[\w./-]+?)/\.?v?env/bin/"),  # /srv/shop/.venv/bin/python
)
_PORT = re.compile(r"(?:(?<=:)|(?<=--port[ =]))\d+")
# /system.slice/system-mail.slice/mail@1.service
_UNIT = re.compile(r"/(?!user@)([^/@]+)(?:@(?=[^/]*\.service$)|\.service$)")
# Text that changes at the next start: a release's folder, a commit or a transient unit.
_PASSING = re.compile(r"\d{6}|(?=[a-f]*\d)[\da-f]{7}|\d{4}-\d\d-\d\d|/releases/|^/run-")


class Sign(NamedTuple):
    """A fact about a process that one key of `match` can test."""

    key: str
    value: str
    name: str


Signs = tuple[Sign, ...]  # the best first, and the user last
Groups = dict[Signs, list[Found]]


@dataclass
class App:
    runtime: Runtime
    found: list[Found]
    name: str = ""  # of its pool
    match: dict[str, str] = field(default_factory=dict)

    @property
    def workers(self) -> list[Found]:
        return [one for one in self.found if one.is_worker]


def sort_into_apps(found: list[Found]) -> list[App]:
    """The apps in the order that a config needs, since a process belongs to the first pool that takes it."""
    alike: dict[Runtime, Groups] = {}
    for one in found:
        alike.setdefault(one.runtime, {}).setdefault(tuple(dict.fromkeys(_signs(one))), []).append(one)
    apps: dict[str, App] = {}
    for runtime, groups in alike.items():
        for app in _tell_apart(runtime, _join_instances(groups)):
            names = (f"{app.name}-{number}" if number > 1 else app.name for number in count(1))
            app.name = next(name for name in names if name not in apps)
            apps[app.name] = app
    return list(apps.values())


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _signs(one: Found) -> Iterator[Sign]:
    texts = [("cmdline", pattern, process.cmdline) for pattern in _NAMES for process in one.processes]
    for key, pattern, text in (*texts, ("cgroup", _UNIT, one.cgroup)):
        for found in pattern.finditer(text):
            if found[0].isprintable() and len(found[0]) < 200 and not _PASSING.search(found[0]):
                yield Sign(key, _regex_for(found[0]), found[1])
    yield Sign("user", user := user_name(one.processes[0].uid), user)


def _regex_for(text: str) -> str:
    """Escaped no more than it must be, and bounded so that `shop` is not found in `workshop` or `shop2`."""
    escaped = re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", text)
    return re.sub(r"^(?=\w)|(?<=\w)$", r"\\b", escaped)


def _join_instances(groups: Groups) -> Groups:
    """Merge the copies of one app that differ in port or unit. They take turns only if they are in one pool."""
    copies: dict[tuple[str, Sign], Groups] = {}
    for signs, found in groups.items():
        copies.setdefault((_PORT.sub("", signs[0].value), signs[-1]), {})[signs] = found
    joined: Groups = {}
    for alike in copies.values():
        sizes = [median_low(one.view.rss or 0 for one in found) for found in alike.values()]
        if max(sizes) <= SAME_SIZE * min(sizes):
            common = tuple(sign for sign in next(iter(alike)) if all(sign in signs for signs in alike))
            joined[common] = [one for found in alike.values() for one in found]
        else:
            joined |= alike
    return joined


def _tell_apart(runtime: Runtime, groups: Groups) -> Iterator[App]:
    """The apps, each with a match that tells it from those that follow.

    An app with no sign of its own may still get a match, once the pools ahead of it have taken the others.
    """
    left = dict(groups)
    while len(groups) > 1 and (tie := next(_ties(left), None)):
        signs, chosen = tie
        label = _label(chosen)
        if not _tells_apart(chosen, signs, groups):
            break
        yield App(runtime, left.pop(signs), f"{runtime.name}-{label}".rstrip("-"), _match_of(chosen))
    if left:
        yield App(runtime, [one for found in left.values() for one in found], runtime.name)


def _tells_apart(chosen: Signs, signs: Signs, groups: Groups) -> bool:
    """False if the only chosen sign is a user that all apps share. Any sign fits the last app that is left."""
    return chosen != signs[-1:] or any(other[-1] != signs[-1] for other in groups)


def _ties(groups: Groups) -> Iterator[tuple[Signs, Signs]]:
    """Each group's signs, with one or two of them that match all its processes and none of the other groups'."""
    for size in (1, 2):
        for signs, own in groups.items():
            others = [one for other, found in groups.items() if other != signs for one in found]
            for chosen in combinations(signs, size):
                match = _match_of(chosen)
                if all(_holds(match, one) for one in own) and not any(_holds(match, one) for one in others):
                    yield signs, chosen


def _label(signs: Signs) -> str:
    """A label for a pool's name: the last words of the signs' names, as many as fit in 40 characters."""
    words = re.findall(r"[A-Za-z\d_]+", " ".join(sign.name for sign in signs))
    while len(words) > 1 and len("-".join(words)) > 40:
        del words[0]
    return "-".join(words)[-40:]


def _match_of(signs: Signs) -> dict[str, str]:
    match = {sign.key: sign.value for sign in signs}
    if len(words := [sign.value for sign in signs if sign.key == "cmdline"]) > 1:
        match["cmdline"] = "^" + "".join(f"(?=.*{word})" for word in words)  # in any order
    return match


def _holds(match: dict[str, str], found: Found) -> bool:
    return any(
        re.search(match.get("cmdline", ""), process.cmdline)
        and re.search(match.get("cgroup", ""), found.cgroup)
        and match.get("user") in (None, user_name(process.uid))
        for process in found.processes
    )
