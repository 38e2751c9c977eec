"""What the page's fields and URLs hold."""

import json
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from watchdog_sidecar.queues.errors import Refused
from watchdog_sidecar.queues.jobs import Verbatim, parse_args, to_json
from watchdog_sidecar.queues.moves import Request


def as_typed(name: str) -> str:
    """A name as it is shown in a form field. If the field would change or trim it, it is shown as a JSON string."""
    is_plain = name == name.strip() and name.isprintable() and _meant(name) == name
    return name if is_plain else json.dumps(name)


def _meant(typed: str) -> str:
    if typed.startswith('"'):
        with suppress(ValueError):
            return Verbatim(json.loads(typed))
    return typed


class Form(NamedTuple):
    source: str = ""
    job_class: str = ""
    args: str = ""
    target: str = ""
    find: bool = False  # Find was pressed, not Move
    ended: int | None = None  # see `Moves`

    @classmethod
    def parse(cls, query: str) -> "Form":
        fields = dict(parse_qsl(query))
        ended = fields.get("ended", "")[:9]
        source, job_class, args, target = (fields.get(name, "") for name in ("source", "job_class", "args", "target"))
        return cls(source, job_class, args, target, "find" in fields, int(ended) if ended.isdecimal() else None)

    @property
    def queue(self) -> str:
        return _meant(self.source)

    @property
    def class_name(self) -> str:
        return _meant(self.job_class.strip())

    def fields(self) -> dict[str, str]:
        given = {name: value for name, value in self._asdict().items() if value or (name == "ended" and value == 0)}
        return {name: str(value) for name, value in given.items()}

    def url(self) -> str:
        return "?" + urlencode(self.fields(), errors="replace")

    def request(self) -> Request | None:
        """The move that the form describes, or None. It is normalised, so that equal moves compare equal."""
        try:
            request = Request(self.queue, self.target.strip(), self.class_name, to_json(parse_args(self.args)))
        except Refused:
            return None
        return request if all(request) and not self.find else None
