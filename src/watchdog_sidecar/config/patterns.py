"""Users' regular expressions, which must not be able to stall the loop, whatever command line they meet."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

# Seconds of CPU time for one search. A pattern that has timed out once gets less, since it may do so often.
_FIRST_ALLOWANCE, _LATER_ALLOWANCE = 0.05, 0.005
# With one repeat, of a single character, a search is quadratic at worst: milliseconds on a text this long.
_SHORT_TEXT = 1000


@dataclass(unsafe_hash=True)
class Pattern:
    pattern: str  # as it was written
    _allowance: float = field(default=_FIRST_ALLOWANCE, compare=False)

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            raise ValueError(
                f"not a regular expression: {error}. Put a backslash before ( [ * + to mean the character"
            ) from None
        # A leading `.*` changes nothing that a search finds, but makes it quadratic.
        self._compiled = re.compile(re.sub(r"^\.\*\??(?![*+?{])", "", self.pattern))
        repeats = re.findall(r"\)?[*+?{]", self._compiled.pattern)
        self._is_tame = len(repeats) <= 1 and ")" not in "".join(repeats)

    def is_in(self, text: str) -> bool:
        """Whether the pattern is found in the text. Raises TimeoutError if the search takes too long."""
        if self._is_tame and len(text) <= _SHORT_TEXT:
            return self._compiled.search(text) is not None
        try:
            return self._interruptible.search(text, concurrent=False, timeout=self._allowance) is not None
        except TimeoutError:
            self._allowance = _LATER_ALLOWANCE
            raise

    @cached_property
    def _interruptible(self) -> Any:
        import regex  # unlike `re` it has a time-out, but it takes 1.5 MiB, so it is imported only when needed

        try:
            return regex.compile(self._compiled.pattern)
        except regex.error:  # `regex` gives a meaning to a few things that `re` takes literally, such as `{e<}`
            raise TimeoutError from None
