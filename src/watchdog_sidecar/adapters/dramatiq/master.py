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
        """In a forked replacement, drop the master's log handlers and log reader.

        The first workers never had these, since they were forked before the master set them up.
        """
        logging.root.handlers[:] = self._log_handlers
        if self._log_greenlet:
            sys.modules["gevent"].kill(self._log_greenlet)

    def _unblock_signals(self, unblock: Callable[[], None]) -> None:
        """Wrap the signal handlers that the master has just set, to note its stop. Each handler stops the workers."""
        if self.slots and os.getpid() == self.pid:
            for number in self.cli.HANDLED_SIGNALS:
                signal.signal(number, partial(self._on_signal, signal.getsignal(number)))
        unblock()

    def _on_signal(self, own_handler: Any, *arguments: object) -> None:
        self.stopping = True
        own_handler(*arguments)

    def _watch_logs(self, watch_logs: Callable[..., None], *arguments: object) -> None:
        """Run the master's log reader.

        Under gevent it is a greenlet, which survives a fork and must be stopped there.
        """
        if not (monkey := sys.modules.get("gevent.monkey")) or not monkey.is_module_patched("threading"):
            watch_logs(*arguments)
            return
        gevent = sys.modules["gevent"]
        self._log_greenlet = gevent.getcurrent()
        try:
            watch_logs(*arguments)
        except gevent.GreenletExit:
            gevent.get_hub().switch()  # never resume: in a fork, `threading` would fail when this greenlet ends


class _Slot:
    """Looks like one worker process to the master. It exits only when its current process is not replaced."""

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
        """Check every slot for a replacement that is due, then wait for this one.

        The master joins its workers in turn, a second each, which would otherwise delay replacements.
        """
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
        """Replace a recycled or killed process. Returns the exit status if the process has ended for good."""
        status = self._process.exitcode
        if status not in (worker.REPLACE_ME, -signal.SIGKILL):
            return status
        # Block stop signals, so that each is handled either before the check of `stopping` or after the new process
        # exists. The new worker unblocks them itself.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._master.cli.HANDLED_SIGNALS)
        try:
            if self._master.stopping:
                return status
            self._start_replacement()
        except Exception as error:  # the master then stops, as it does without the adapter
            say_why("dramatiq", f"it ran into {error!r}")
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
