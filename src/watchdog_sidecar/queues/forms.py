"""What the page's fields and URLs hold."""

from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from watchdog_sidecar.queues.errors import Refused
from watchdog_sidecar.queues.jobs import parse_args, to_json
from watchdog_sidecar.queues.moves import Request


class Form(NamedTuple):
    source: str = ""
    job_class: str = ""
    args: str = ""
    target: str = ""
    ended: int = 0  # see `Moves`

    @classmethod
    def parse(cls, query: str) -> "Form":
        fields = dict(parse_qsl(query))
        if "find" in fields:  # that button was pressed, not Move
            fields.pop("target", None)
        ended = fields.get("ended", "")[:9]
        source, job_class, args, target = (fields.get(name, "") for name in ("source", "job_class", "args", "target"))
        return cls(source, job_class, args, target, int(ended) if ended.isdecimal() else 0)

    def url(self) -> str:
        return "?" + urlencode({name: value for name, value in self._asdict().items() if value}, errors="replace")

    def request(self) -> Request | None:
        """The move that the form describes, if it does, spelt the same however it was typed."""
        try:
            request = Request(self.source, self.target.strip(), self.job_class.strip(), to_json(parse_args(self.args)))
        except Refused:
            return None
        return request if all(request) else None
