"""Quantities as people write them, and as logs show them. A parser's ValueError says how to fix the text."""

import re
from collections.abc import Callable
from dataclasses import dataclass

_NUMBER = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS = {
    name: seconds
    for seconds, names in (
        (1e-9, "ns"),
        (1e-6, "us \u00b5s \u03bcs"),
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for name in names.split()
}


def parse_size(text: str) -> float:
    found = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", text.lower())
    if found and not found[2]:
        raise ValueError(f"{text} has no unit. Write {text}MiB, or whichever unit you mean")
    if not found or found[2] not in _BYTES:
        raise ValueError(f"{text!r} is not a size. Write it like 512MiB, 300MB or 1.5GiB")
    return round(float(found[1]) * _BYTES[found[2]])


def parse_duration(text: str) -> float:
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text} has no unit. Write {text}s, {text}m or {text}h")
    part = rf"{_NUMBER}\s*([^\W\d]+)\s*"
    parts = re.findall(part, text.lower()) if re.fullmatch(f"(?:{part})+", text.lower()) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration. Write it like 500ms, 90s or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def parse_count(text: str) -> float:
    if not re.fullmatch(r"\d[\d_]{0,18}", text):
        raise ValueError(f"{text!r} is not a whole number. Write digits only, like 5000")
    return int(text.replace("_", ""))


def _suffixed(suffix: str, what: str, example: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        found = re.fullmatch(rf"{_NUMBER}\s*{suffix}", text.lower())
        if not found:
            raise ValueError(f"{text!r} is not a {what}. Write it like {example}")
        return float(found[1])

    return parse


parse_percent = _suffixed("%", "percentage", "85%")
_parse_times = _suffixed("x", "factor", "2x")


def parse_factor(text: str) -> float:
    if (factor := _parse_times(text)) <= 1:
        raise ValueError(f"{text} would always be exceeded. Write a factor above 1x")
    return factor


def show_size(size: float) -> str:
    for unit, scale, digits in (
        ("GiB", 2**30, 2),
        ("MiB", 2**20, 0 if size >= 2**24 else 1),
        ("KiB", 1024, 0),
    ):
        if size >= scale:
            return f"{round(size / scale, digits):g} {unit}"
    return f"{size:.0f} B"


def show_duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    large, small, names = (
        (86400, 3600, "dh") if seconds >= 86400 else (3600, 60, "hm") if seconds >= 3600 else (60, 1, "ms")
    )
    whole, rest = divmod(round(seconds), large)
    return f"{whole}{names[0]}" + (f"{rest // small}{names[1]}" if rest >= small else "")


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Unit:
    parse: Callable[[str], float]
    show: Callable[[float], str]


SIZE = Unit(parse_size, show_size)
DURATION = Unit(parse_duration, show_duration)
COUNT = Unit(parse_count, "{:,.0f}".format)
PERCENT = Unit(parse_percent, lambda value: f"{round(value, 1):g}%")
FACTOR = Unit(parse_factor, lambda value: f"{round(value, 2):g}x")
