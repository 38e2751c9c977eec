"""A row of the table. Every module in this folder that has a list `ROWS` adds those."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from harness.sandbox import Sandbox


class Mode(Enum):
    OURS = "watchdog"  # the real watchdog, with the set-up that the docs give
    TERM = "term"  # no adapter, and TERM sent to one worker after another
    BUILT_IN = "built-in"  # no adapter, and the runtime's own limit


@dataclass(frozen=True)
class Result:
    recycles: int  # as counted, at least as many as were asked for
    total: int  # requests sent, or jobs enqueued
    losses: dict[str, int]  # by kind: failed, lost, repeated


@dataclass(frozen=True)
class Row:
    name: str
    run: Callable[[Sandbox, Mode, int], Result]  # given an empty sandbox and a number of recycles
    built_in: str | None = None  # the name of the runtime's own limit, if it has one
    share: float = 1  # of the recycles that are asked for; less where each is slow
    compared: bool = True  # whether it has the other two columns
    is_timed: bool = False  # `run` is given seconds in place of recycles, and needs a machine that is not overloaded
