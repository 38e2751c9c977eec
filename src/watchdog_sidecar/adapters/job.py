"""`watchdog_sidecar.job`, for a program that has no adapter."""

import sys

from watchdog_sidecar.adapters.asking import listen_for_questions
from watchdog_sidecar.adapters.deferred_term import DeferredTerm
from watchdog_sidecar.adapters.reporter import reporter

_term = DeferredTerm(on_wait=lambda: reporter.announce(draining=1))


class job:
    """`with job("name"):` counts one job, and reports it as in progress while it runs.

    Threads and tasks may share one of these. If the program has no handler for TERM, TERM waits for the job.
    """

    __slots__ = ("_callers", "_name")

    def __init__(self, name: str = "") -> None:
        self._name = name
        self._callers: dict[object, object] = {}  # the frame that ran the `with`, by the token of each running job

    def __enter__(self) -> None:
        if not reporter.has_reported:
            listen_for_questions()
        token = reporter.begin(self._name)
        self._callers[token] = sys._getframe(1)
        _term.job_began(token)

    def __exit__(self, *_: object) -> None:
        token = self._take_token(sys._getframe(1))
        reporter.end(token)
        _term.job_ended(token)

    def _take_token(self, caller: object) -> object:
        """Take the token of the job that `caller` began.

        Under an ExitStack the frames differ, so take the oldest job.
        """
        running = self._callers.copy()
        for token in reversed(running):
            if running[token] is caller and self._callers.pop(token, None):
                return token
        return next((token for token in running if self._callers.pop(token, None)), None)
