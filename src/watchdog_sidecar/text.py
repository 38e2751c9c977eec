"""Small pieces of what is said to people."""

import json


def printable(text: str) -> str:
    """Names come from other programs, and must not start a line or move a terminal's cursor.

    The escapes are JSON's, so that JSON stays valid.
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def some(names: list[str]) -> str:
    return printable(", ".join(names[:10])) + (f" and {len(names) - 10:,} more" if names[10:] else "")
