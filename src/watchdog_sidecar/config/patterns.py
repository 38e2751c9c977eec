"""Users' regular expressions, which must not be able to stall the loop, whatever command line they meet."""

import re
from dataclasses import dataclass, field

# Seconds of CPU time for one search. A pattern that has used them up once gets less, since it may do so often.
_FIRST_ALLOWANCE, _LATER_ALLOWANCE = 0.05, 0.005


@dataclass(unsafe_hash=True)
class Pattern:
    pattern: str  # as it was written
    _allowance: float = field(default=_FIRST_ALLOWANCE, compare=False)

    def __post_init__(self) -> None:
        import regex  # a megabyte that a config of runtimes alone does not need

        try:
            re.compile(self.pattern)  # the syntax is Python's own; `regex` runs it, since it can give up
            # A leading `.*` changes nothing that a search finds, but makes it quadratic.
            self._search = regex.compile(re.sub(r"^\.\*\??(?![*+?{])", "", self.pattern)).search
        except (re.error, regex.error, ValueError, OverflowError, RecursionError) as error:
            raise ValueError(
                f"not a regular expression: {error}. Put a backslash before ( [ * + to mean the character"
            ) from None

    def is_in(self, text: str) -> bool:
        """Raises TimeoutError."""
        try:
            return self._search(text, concurrent=False, timeout=self._allowance) is not None
        except TimeoutError:
            self._allowance = _LATER_ALLOWANCE
            raise
