"""Runs `before` and `after` hooks: argument lists, never a shell, with the event as JSON on standard input."""

import json
import os
import re
import select
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from watchdog_sidecar.messages.actions import RunHook
from watchdog_sidecar.messages.events import Event, Problem
from watchdog_sidecar.units import show_duration

MAX_RUNNING = 4
MAX_WAITING = 64
MAX_OUTPUT = 16 * 1024


class HookOutput(Event):
    name = "hook_output"


class Hooks:
    """`post` runs a call in the loop; `done` and `tell` are only ever called there."""

    def __init__(
        self,
        post: Callable[[Callable[[], None]], None],
        done: Callable[[RunHook, bool], None],
        tell: Callable[[Event], None],
    ) -> None:
        self._post, self._done, self._tell = post, done, tell
        self._waiting: deque[RunHook] = deque()
        self._running: dict[str, int] = {"before": 0, "after": 0}
        self._groups: set[int] = set()

    def run(self, order: RunHook) -> None:
        if self._running[order.when] < MAX_RUNNING:
            self._running[order.when] += 1
            try:
                threading.Thread(target=self._work, args=(order,), name="hook", daemon=True).start()
            except RuntimeError as error:
                self._finish(order, b"", f"could not start: {error}")
        elif len(self._waiting) < MAX_WAITING:
            self._waiting.append(order)
        else:
            self._report(order, f"was skipped, since {MAX_WAITING} hooks are waiting already")

    def close(self) -> None:
        for group in list(self._groups):
            _kill_group(group)

    def _work(self, order: RunHook) -> None:
        fields = {**order.event.fields(), "hook": order.when}
        command = [re.sub(r"\{(pid|pool|reason)\}", lambda m: str(fields[m[1]]), w) for w in order.hook.command]
        try:
            output, failure = self._execute(command, json.dumps(fields).encode() + b"\n", order.hook.timeout)
        except OSError as error:
            output, failure = b"", f"could not start {command[0]}: {error.strerror}"
        self._post(lambda: self._finish(order, output, failure))

    def _execute(self, command: list[str], event: bytes, timeout: float) -> tuple[bytes, str]:
        deadline, output, pipe = time.monotonic() + timeout, b"", subprocess.PIPE
        with subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True
        ) as process:
            assert process.stdin and process.stdout
            self._groups.add(process.pid)
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(event)  # far smaller than a pipe's buffer
            poller = select.poll()
            poller.register(process.stdout, select.POLLIN)
            while (left := deadline - time.monotonic()) > 0 and poller.poll(min(left, 86400) * 1000):
                if not (chunk := process.stdout.read(65536)):
                    break
                if len(output) >= MAX_OUTPUT:
                    time.sleep(0.005)  # a flood is drained, but not at the cost of a core
                output = (output + chunk)[:MAX_OUTPUT]
            try:
                # Until it is reaped, its pid cannot be given to another process group.
                status = process.wait(deadline - time.monotonic()) if left > 0 and poller.poll(0) else None
            except subprocess.TimeoutExpired:
                status = None
            if is_late := status is None:
                _kill_group(process.pid)
            self._groups.discard(process.pid)
        # The hook itself may have exited in time, and left a child in the background that kept its output open.
        if (status := process.returncode) == -signal.SIGKILL and is_late:
            return output, f"was killed after {show_duration(timeout)}. Raise its `timeout` if it needs longer"
        return output, f"failed with status {status}" if status else ""

    def _finish(self, order: RunHook, output: bytes, failure: str) -> None:
        self._running[order.when] -= 1
        for line in output.decode(errors="replace").splitlines()[:200]:
            self._tell(HookOutput(order.event.pool, f"{order.when} hook: {line}"))
        self._report(order, failure)
        if following := next((other for other in self._waiting if other.when == order.when), None):
            self._waiting.remove(following)
            self.run(following)

    def _report(self, order: RunHook, failure: str) -> None:
        if failure:
            self._tell(Problem(order.event.pool, f"the `{order.when}` hook {failure}", "hook"))
        self._done(order, not failure)


def _kill_group(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
