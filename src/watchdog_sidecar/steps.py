"""Stop sequences: `TERM`, `30s`, `TERM x3 every 1s`, `parent:USR1`, `idle 1h`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from signal import Signals

from watchdog_sidecar.units import parse_duration, show_duration

MAX_REPEATS = 100
SIGNAL_NAMES = frozenset(name.removeprefix("SIG") for name in Signals.__members__)


@dataclass(frozen=True)
class Signal:
    name: str
    to_parent: bool = False

    def __str__(self) -> str:
        return f"parent:{self.name}" if self.to_parent else self.name


@dataclass(frozen=True)
class Wait:
    seconds: float
    for_idle: bool = False  # ends early, once the worker has no job in progress

    def __str__(self) -> str:
        return ("idle " if self.for_idle else "") + show_duration(self.seconds)


Steps = tuple[Signal | Wait, ...]
KILL = Signal("KILL")


def parse_steps(text: str) -> Steps:
    return tuple(step for part in text.split(",") for step in _parse_step(part.strip()))


def show_steps(steps: Iterable[Signal | Wait]) -> str:
    return ", ".join(map(str, steps))


def _parse_step(text: str) -> Steps:
    if re.fullmatch(r"\d+", text):
        raise ValueError(f"{text} has no unit. Write {text}s for a wait, or a signal's name, like TERM")
    if re.match(r"[\d.]", text):
        return (Wait(parse_duration(text)),)
    if found := re.fullmatch(r"idle\s+(.+)", text, re.I):
        return (Wait(parse_duration(found[1]), for_idle=True),)
    found = re.fullmatch(r"(parent\s*:\s*)?(?:sig)?(\w+)(?:\s+x\s*(\d{1,9})\s+every\s+(.+))?", text, re.I)
    if not found or found[2].upper() not in SIGNAL_NAMES:
        raise ValueError(f"{text!r} is not a step. Write TERM, 30s, idle 1h, TERM x3 every 1s or parent:USR1")
    signal = Signal(found[2].upper(), to_parent=bool(found[1]))
    if not found[3]:
        return (signal,)
    if not 1 <= int(found[3]) <= MAX_REPEATS:
        raise ValueError(f"x{found[3]} is out of range. Repeat a signal 1 to {MAX_REPEATS} times")
    return ((signal, Wait(parse_duration(found[4]))) * int(found[3]))[:-1]
