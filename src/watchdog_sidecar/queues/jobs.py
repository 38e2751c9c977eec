"""Resque payloads: reading, matching and re-addressing them. No I/O."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from watchdog_sidecar.queues.errors import Refused

ACTIVE_JOB = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper"
# ActiveJob adds these to a hash in order to restore its Ruby type. They are not part of its value.
_TYPE_NOTES = {"_aj_symbol_keys", "_aj_ruby2_keywords", "_aj_hash_with_indifferent_access"}
MAX_DEPTH = 200  # Ruby's JSON stops at 100, and Python's at a depth that depends on the caller
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
# A payload as Rails writes it, up to the queue's name.
_RAILS_START = re.compile(
    rf'{{"class":{_STRING},"args":\[{{(?:{_STRING}:(?:{_STRING}|null),)*?"queue_name":({_STRING})'
)
_PUNCTUATION = re.compile(r"[\s,:]*")


def _not_json(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


_decoder = json.JSONDecoder(parse_constant=_not_json)


def _parse(text: str) -> Any:
    text = text.strip(" \t\r\n")
    value, end = _decoder.raw_decode(text)  # `decode` takes a quarter longer
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    if len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH:
        level: list[Any] = [[value]]
        for _ in range(MAX_DEPTH + 1):
            items = (item for parent in level for item in (parent.values() if isinstance(parent, dict) else parent))
            level = [item for item in items if isinstance(item, list | dict)]
        if level:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    return value


def to_json(value: Any, ensure_ascii: bool = False) -> str:
    """The value as JSON.

    A number too large for a float was read as infinity, so it is written as 1e999: Python's `Infinity` is not valid
    JSON.
    """
    text = json.dumps(value, ensure_ascii=ensure_ascii)
    return re.sub(rf"({_STRING})|Infinity", lambda match: match[1] or "1e999", text)


class Job(NamedTuple):
    """For an ActiveJob, `job_class` and `args` are those inside the wrapper."""

    job_class: str
    args: list[Any]
    payload: bytes
    wrapped: bool

    def payload_for(self, queue: str) -> bytes:
        """The payload with only its queue name changed, since ActiveJob retries a job on the queue named there."""
        if not self.wrapped:
            return self.payload
        text = self.payload.decode()
        if not (name := _queue_name(text)):
            return self.payload
        return (text[: name.start] + json.dumps(queue, ensure_ascii=False) + text[name.stop :]).encode()


def parse_job(payload: bytes) -> Job | None:
    """None if the payload is malformed."""
    try:
        fields = _parse(payload.decode())
        job_class, args = fields["class"], fields.get("args")
        wrapped = job_class == ACTIVE_JOB
        if wrapped:
            job_class, args = args[0]["job_class"], args[0].get("arguments")
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    if args is None:
        args = []
    if isinstance(job_class, str) and isinstance(args, list):
        return Job(job_class, args, payload, wrapped)
    return None


def parse_args(text: str) -> list[Any]:
    """Arguments as a person types them: a JSON array, or nothing."""
    example = 'such as [42, null, "pdf"]'
    try:
        args = _parse(text.strip() or "[]")
    except (ValueError, RecursionError) as error:
        raise Refused(
            f"the arguments must be a JSON array, {example}, with strings in straight double quotes: {error}"
        ) from None
    if not isinstance(args, list):
        raise Refused(f"the arguments must be a JSON array, {example}: put [ ] around them")
    return args


class Verbatim(str):
    """A class name whose leading and trailing spaces must be kept."""


class Pattern:
    """An exact class and a prefix of the arguments, in which None matches any one argument."""

    def __init__(self, job_class: str, args: Sequence[Any]) -> None:
        self.job_class = job_class if isinstance(job_class, Verbatim) else job_class.strip()
        if not self.job_class:
            raise Refused("the job class is empty")
        if not isinstance(args, list | tuple):
            raise Refused("the arguments must be a list")
        # The round trip gives Python values the form that they have in a payload: no tuples, no int keys.
        self.args = parse_args(to_json(args))

    def matches(self, job: Job) -> bool:
        return (
            job.job_class == self.job_class
            and len(job.args) >= len(self.args)
            and all(a is None or _same(a, b, job.wrapped) for a, b in zip(self.args, job.args, strict=False))
        )


def _same(a: Any, b: Any, wrapped: bool) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(_same(x, y, wrapped) for x, y in zip(a, b, strict=True))
    if isinstance(a, dict) and isinstance(b, dict):
        keys = (a.keys() | b.keys()) - (_TYPE_NOTES if wrapped else set())
        return all(key in a and key in b and _same(a[key], b[key], wrapped) for key in keys)
    # In Python True == 1; in JSON it is not.
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def _queue_name(text: str) -> slice | None:
    """Where an ActiveJob's own queue name is. Its arguments may hold that key too."""
    keys_are_unique = text.count('"args"') == text.count('"queue_name"') == 1 and "\\u" not in text
    if keys_are_unique and (usual := _RAILS_START.match(text)):  # ten times as fast as what follows
        return slice(*usual.span(1))
    args = _member(text, text.index("{"), "args")
    return args and _member(text, text.index("{", args.start), "queue_name")


def _member(text: str, start: int, key: str) -> slice | None:
    """Where the value of `key` is, in the valid JSON object at `start`. Of repeated keys the last counts."""
    items = _items(text, start)
    return {name: span for (name, _), (_, span) in zip(items, items, strict=True)}.get(key)


def _items(text: str, start: int) -> Iterator[tuple[Any, slice]]:
    """An object's keys and values in turn, each with its place in the text."""
    end = start + 1
    while (gap := _PUNCTUATION.match(text, end)) and text[gap.end()] != "}":
        item, end = _decoder.raw_decode(text, gap.end())
        yield item, slice(gap.end(), end)
