"""Dramatiq's master exits when any of its workers does. This has it replace one that was recycled or killed."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from watchdog_sidecar.adapters.dramatiq import worker
from watchdog_sidecar.adapters.whole import say_why


class Master:
    """Stands in for the module `multiprocessing`, as Dramatiq's command line sees it."""

    def __init__(self) -> None:
        self.cli: Any = sys.modules["dramatiq.cli"]
        self.stopping = False
        self.slots: list[_Slot] = []
        self.pid = os.getpid()
        self._log_handlers: list[logging.Handler] = []
        self._log_greenlet: object = None

    def attach(self) -> None:
        cli = self.cli
        cli.multiprocessing = self
        cli.try_unblock_signals = partial(self._unblock_signals, cli.try_unblock_signals)
        cli.watch_logs = partial(self._watch_logs, cli.watch_logs)

    def __getattr__(self, name: str) -> Any:
        return getattr(multiprocessing, name)

    def Process(self, **options: Any) -> Any:
        if options.get("target") is not self.cli.worker_process:
            return multiprocessing.Process(**options)
        self.pid, self._log_handlers = os.getpid(), logging.root.handlers[:]
        self.slots.append(_Slot(self, **options))
        return self.slots[-1]

    def forget_later_state(self) -> None:
        """In a forked replacement. The first workers were forked before the master had its log, and its reader."""
        logging.root.handlers[:] = self._log_handlers
        if self._log_greenlet:
            sys.modules["gevent"].kill(self._log_greenlet)

    def _unblock_signals(self, unblock: Callable[[], None]) -> None:
        """The master calls this when it has set its handlers. Each of them stops the workers."""
        if self.slots and os.getpid() == self.pid:
            for number in self.cli.HANDLED_SIGNALS:
                signal.signal(number, partial(self._on_signal, signal.getsignal(number)))
        unblock()

    def _on_signal(self, own_handler: Any, *arguments: object) -> None:
        self.stopping = True
        own_handler(*arguments)

    def _watch_logs(self, watch_logs: Callable[..., None], *arguments: object) -> None:
        """Under gevent its thread is a greenlet, which lives on in a fork."""
        if not (monkey := sys.modules.get("gevent.monkey")) or not monkey.is_module_patched("threading"):
            watch_logs(*arguments)
            return
        gevent = sys.modules["gevent"]
        self._log_greenlet = gevent.getcurrent()
        try:
            watch_logs(*arguments)
        except gevent.GreenletExit:
            gevent.get_hub().switch()  # for good: `threading` has forgotten it in the fork, and its end would fail


class _Slot:
    """What the master takes for one worker process. It ends with the first of its processes that is not replaced."""

    def __init__(self, master: Master, target: Callable[..., None], args: tuple[Any, ...], **options: Any) -> None:
        self._master, self._target, self._options = master, target, options
        # The master closes its end of the worker's log pipe, which a replacement needs.
        pipe_class = master.cli.StreamablePipe
        self._arguments = tuple(
            pipe_class(Connection(os.dup(one.fileno()), readable=False)) if isinstance(one, pipe_class) else one
            for one in args
        )
        self._process = multiprocessing.Process(target=worker.run, args=(target, args, False), **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._process, name)

    def join(self, timeout: float | None = None) -> None:
        """The master waits for each worker in turn, a second at a time. No replacement should wait for its turn."""
        for slot in self._master.slots:
            slot.replace_if_due()
        self._process.join(timeout)

    @property
    def exitcode(self) -> int | None:
        status = self.replace_if_due()
        if status is not None:
            self._master.stopping = True
        return 0 if status == worker.REPLACE_ME else status

    def replace_if_due(self) -> int | None:
        """Returns the exit status of a process that has ended for good."""
        status = self._process.exitcode
        if status not in (worker.REPLACE_ME, -signal.SIGKILL):
            return status
        # A signal must find either the new process, or no reason to start one. The worker unblocks them itself.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._master.cli.HANDLED_SIGNALS)
        try:
            if self._master.stopping:
                return status
            self._start_replacement()
        except Exception as error:  # the master then stops, as it does without the adapter
            say_why("dramatiq", f"it met {error!r}")
            self._master.stopping = True
            return status
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if status != worker.REPLACE_ME:
            logging.getLogger("dramatiq").warning("watchdog-sidecar: replacing a worker that was killed")
        return None

    def _start_replacement(self) -> None:
        run = self._run_forked if multiprocessing.get_start_method() == "fork" else worker.run
        process = multiprocessing.Process(target=run, args=(self._target, self._arguments, True), **self._options)
        process.start()
        self._process = process

    def _run_forked(self, *arguments: Any) -> None:
        self._master.forget_later_state()
        worker.run(*arguments)
