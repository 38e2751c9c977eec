"""Real Sidekiq, Dramatiq and Huey workers, with the ledger of queues.py."""

import json
import sys
import uuid

from harness.launching import launched
from harness.more_web_servers import RESTARTER
from harness.programs import need_program
from harness.queues import APPS, QUEUE, Queue


class _Queue(Queue):
    def supervise(self, count, *arguments, adapter=True):
        command, env = self._command(*arguments)
        command = launched(self.sandbox, command) if adapter else command
        return {"parent": self.match(self.run([sys.executable, RESTARTER, count, 0, *command], env, adapter=False))}

    def failed(self):
        return [job for job, _ in self.noted("failed")]


class Sidekiq(_Queue):
    runtime = "sidekiq"

    def __init__(self, sandbox):
        self.program = need_program("sidekiq", "apt install ruby-sidekiq")
        super().__init__(sandbox)
        self.env = {"REDIS_URL": self.url}

    def _command(self, *arguments):
        return [self.program, "-r", APPS / "sidekiq_jobs.rb", "-q", QUEUE, "-c", 3, *arguments], {}

    def class_name(self, name):
        return name.capitalize()

    def _push(self, name, arguments):
        job = {"class": self.class_name(name), "args": arguments, "queue": QUEUE, "jid": uuid.uuid4().hex}
        self.redis.lpush(f"queue:{QUEUE}", json.dumps(job))

    def waiting(self):
        return self.redis.llen(f"queue:{QUEUE}")

    def failed(self):
        return [json.loads(job)["args"][0] for job in self.redis.zrange("retry", 0, -1)]
