"""Finds the `master` field of a report, in a server that starts its workers through multiprocessing."""

import multiprocessing


def master_if_started_with(function: str) -> int | str:
    """The parent's pid if this process was started to run `function`. Otherwise "", which leaves the field out."""
    parent, target = multiprocessing.parent_process(), getattr(multiprocessing.current_process(), "_target", None)
    name = f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', '')}"
    return parent.pid if parent and parent.pid and name == function else ""
