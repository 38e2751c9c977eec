"""Real Sidekiq, Dramatiq and Huey workers, with the ledger of queues.py."""

import json
import os
import pickle
import sys
import uuid
from types import SimpleNamespace

from harness import newer_ruby
from harness.launching import launched
from harness.old_versions import installed
from harness.programs import need_module, need_program
from harness.queues import APPS, QUEUE, Queue
from harness.standalone_servers import RESTARTER


class _Queue(Queue):
    def supervise(self, count, *arguments, adapter=True):
        command, env = self._command(*arguments)
        command = launched(self.sandbox, command) if adapter else command
        return {"parent": self.match(self.run([sys.executable, RESTARTER, count, 0, *command], env, adapter=False))}

    def failed(self):
        return [job for job, _ in self.noted("failed")]


class Sidekiq(_Queue):
    runtime = "sidekiq"

    def __init__(self, sandbox, version=6):
        self.program = newer_ruby.program("sidekiq", version)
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


class _PythonQueue(_Queue):
    """Its app is queue_apps/RUNTIME_app.py."""

    def __init__(self, sandbox, version=None):
        need_module(self.runtime)
        super().__init__(sandbox)
        self.env["REDIS_URL"] = self.url
        if version:
            self.env["PYTHONPATH"] += f"{os.pathsep}{installed(f'{self.runtime}=={version}', *self.needs)}"


class Dramatiq(_PythonQueue):
    runtime = "dramatiq"
    needs = ("redis<6",)

    def _command(self, *arguments, program="dramatiq"):
        return [need_program(program, "pip install dramatiq"), "dramatiq_app", "-t", 3, *arguments], {}

    def class_name(self, name):
        return name

    def _push(self, name, arguments):
        from dramatiq import Message
        from dramatiq.brokers.redis import RedisBroker

        RedisBroker(client=self.redis).enqueue(Message("default", name, tuple(arguments), {}, {}))

    def waiting(self):
        return self.redis.llen("dramatiq:default")


class Huey(_PythonQueue):
    runtime = "huey"
    needs = ()

    def _command(self, *arguments):
        return [need_program("huey_consumer", "pip install huey"), "huey_app.huey", "-q", *arguments], {}

    def class_name(self, name):
        return name

    def _push(self, name, arguments):
        from huey.registry import Message

        message = Message(uuid.uuid4().hex, f"jobs.{name}", retries=0, args=tuple(arguments), kwargs={})
        fields = SimpleNamespace(**message._asdict())  # which older versions can read too
        self.redis.lpush("huey.redis.huey", pickle.dumps(fields))

    def waiting(self):
        return self.redis.llen("huey.redis.huey")
