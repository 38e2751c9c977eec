"""The real `watchdog` program, run in a sandbox."""

import json
import os
import re
import subprocess
import sys
import urllib.request

import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness.sandbox import free_port
from harness.waiting import wait_for

COMMAND = [os.path.join(os.path.dirname(sys.executable), "watchdog")]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Watchdog:
    """`pools` must each have a `match` that ties them to the sandbox: its token, or a pidfile in it."""

    def __init__(self, sandbox, pools, *arguments, prefix=(), start=True, **settings):
        self.sandbox = sandbox
        self.port = free_port()
        self.path = sandbox.folder / f"watchdog{self.port}.yaml"
        self.command = [*prefix, *COMMAND, "--config", self.path, *arguments]
        self.configure(pools, **settings)
        if start:
            self.start()

    def configure(self, pools, **settings):
        for pool in pools.values():
            match = json.dumps(pool["match"])
            assert self.sandbox.token in match or str(self.sandbox.folder) in match, "untied config"
        config = {"listen": f"127.0.0.1:{self.port}", "interval": "100ms", **settings, "pools": pools}
        self.sandbox.write("next.yaml", yaml.safe_dump(config, sort_keys=False)).replace(self.path)

    def start(self, **options):
        self.process = self.sandbox.start(self.command, **options)
        self.wait(self._healthy, "the watchdog to start")

    def stop(self):
        self.process.terminate()
        return self.process.wait()

    def _healthy(self):
        assert self.process.poll() is None, self.log
        try:
            return self.get("/-/healthy")
        except OSError:
            return False

    @property
    def log(self):
        return self.process.log.read_text()

    def get(self, path):
        with direct.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as reply:
            return reply.read().decode()

    def metric(self, name, **labels):
        """The sum of the series of `watchdog_<name>` that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
            if sample.name == f"watchdog_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_polls(self, count=5):
        """Let the loop go round, to show that it does nothing more."""
        for _ in range(count):
            then = self.metric("last_poll_timestamp_seconds") + 0.09
            self.wait_metric("last_poll_timestamp_seconds", then)

    def ask(self, *arguments):
        """The output of a subcommand on this config."""
        command = [*COMMAND, *arguments, "--config", self.path]
        return subprocess.run(command, env=self.sandbox.env, capture_output=True, text=True, check=True).stdout

    def wait(self, condition, what, timeout=60):
        return wait_for(condition, lambda: f"{what}; the watchdog said:\n{self.log[-4000:]}", timeout)

    def wait_log(self, pattern, timeout=60):
        return self.wait(lambda: re.search(pattern, self.log), repr(pattern), timeout)

    def wait_metric(self, name, at_least, timeout=60, **labels):
        self.wait(lambda: self.metric(name, **labels) >= at_least, f"{name}{labels} >= {at_least}", timeout)
