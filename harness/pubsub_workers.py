"""The two kinds of Pub/Sub worker, doing the same job: a shell script, with the message on stdin."""

import sys
import time

from harness.emulator import PROJECT
from harness.waiting import wait_for
from harness.watchdog import COMMAND

RECORD = 'echo "$(cat)" >> done'
# Each message waits until the test creates the file `go`.
GATED = 'm=$(cat); echo "$m" >> started; until [ -e go ]; do sleep 0.05; done; echo "$m" >> done'

_SUBSCRIBER = """
import subprocess, sys
from google.cloud import pubsub_v1
from watchdog_sidecar.adapters.pubsub import serve

path, threads, prefetch, script = sys.argv[1:5]

def callback(message):
    subprocess.run(["sh", "-c", script], input=message.data, check=True)
    message.ack()

with pubsub_v1.SubscriberClient() as subscriber:
    serve(subscriber, path, callback, threads=int(threads), prefetch=int(prefetch))
"""


KINDS = ("runner", "adapter")


class Workers:
    def __init__(self, sandbox, subscription):
        self.sandbox = sandbox
        self.subscription = subscription
        self.env = subscription.emulator.env

    def runner_command(self, script, parallelism=1, flags=()):
        source = ["-project", PROJECT, "-subscription", self.subscription.name]
        task = ["sh", "-c", script, self.sandbox.token]
        return [*COMMAND, "pubsub", *source, f"-parallelism={parallelism}", *flags, *task]

    def adapter_command(self, script, parallelism=1, prefetch=0):
        program = [sys.executable, self.sandbox.write("subscriber.py", _SUBSCRIBER)]
        return [*program, self.subscription.path, parallelism, prefetch, script, self.sandbox.token]

    def start(self, kind, script, *arguments, **options):
        return self.run(getattr(self, f"{kind}_command")(script, *arguments, **options))

    def run(self, command, **env):
        self.process = self.sandbox.start(command, env={**self.env, **env})
        return self.process

    def drain(self):
        self.process.terminate()
        self.wait_report("draining=1")

    def stop(self):
        self.process.terminate()
        self.wait_exit()

    def wait_exit(self, status=0):
        self.wait(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, self.log

    @property
    def log(self):
        return self.process.log.read_text()

    def lines(self, name):
        path = self.sandbox.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def report(self):
        """The words of the worker's counter file."""
        return " ".join(self.lines(f"counters/{self.process.pid}")[:1]).split()

    def wait(self, condition, timeout=60):
        return wait_for(condition, lambda: f"a worker, which said:\n{self.log[-3000:]}", timeout)

    def wait_lines(self, name, count):
        self.wait(lambda: len(self.lines(name)) >= count)

    def wait_report(self, word):
        self.wait(lambda: word in self.report())

    def open_gate(self):
        self.sandbox.write("go", "")

    def relay(self, kind, messages, recycles, kill=False, after_each=lambda: None):
        """Hand a queue from worker to worker, ending each in the middle of its work.

        Returns, for each successor, the seconds from being ready to finishing a message.
        """
        share = messages // (recycles + 1)
        # A worker gets stuck at its share, so that none empties the queue before it is ended.
        # Once its quota is gone, a killed worker's tasks record nothing, as if its container had gone with it.
        script = (
            "read m; while read quota < quota$TURN || exit; [ $(wc -l < done) -ge $quota ]; do sleep 0.02; done; "
            "echo $m >> done"
        )
        self.sandbox.write("done", "")
        self.subscription.publish(*range(messages))
        gaps = []
        for turn in range(1, recycles + 2):
            before = len(self.lines("done"))
            quota = self._set_quota(turn, turn * share if turn <= recycles else 10 * messages)
            self.start(kind, f"TURN={turn}; {script}", 4)
            self.wait_report("ready=1")
            ready = time.monotonic()
            self.wait(lambda before=before: len(self.lines("done")) > before, 120)
            gaps.append(time.monotonic() - ready)
            if turn <= recycles:
                self.wait_lines("done", turn * share)
                self.wait_report("busy=4")
                if kill:
                    self.process.kill()
                else:
                    self.drain()
                    self._set_quota(turn, 10 * messages)
                self.wait_exit(-9 if kill else 0)
                quota.unlink()
                after_each()
        wanted = set(map(str, range(messages)))
        wait_for(lambda: wanted <= set(self.lines("done")), lambda: wanted - set(self.lines("done")), 120)
        self.stop()
        return gaps[1:]

    def _set_quota(self, turn, count):
        return self.sandbox.write("next-quota", f"{count}\n").replace(self.sandbox.folder / f"quota{turn}")
