"""A Redis with Resque's layout, and the `watchdog queue` command aimed at it."""

import json
import os
import subprocess

from harness.redis_server import start_redis
from harness.watchdog import COMMAND


def job(job_class, *args):
    return json.dumps({"class": job_class, "args": args}, separators=(",", ":")).encode()


def active_job(job_class, *args, queue="default"):
    fields = {"job_class": job_class, "queue_name": queue, "arguments": args, "executions": 0}
    return job("ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper", fields)


class Store:
    def __init__(self, sandbox, *options):
        self.port = start_redis(sandbox, *options)
        import redis

        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)

    def push(self, queue, payloads, namespace="resque"):
        self.client.sadd(f"{namespace}:queues", queue)
        if payloads:
            self.client.rpush(f"{namespace}:queue:{queue}", *payloads)

    def pop(self, queue, count):
        return self.client.lpop(f"resque:queue:{queue}", count) or []

    def read(self, queue, namespace="resque"):
        return self.client.lrange(f"{namespace}:queue:{queue}", 0, -1)

    def run(self, *words):
        env = {**os.environ, "REDIS_URL": self.url}
        done = subprocess.run([*COMMAND, "queue", *words], env=env, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done

    def start(self, sandbox, *words, url=None):
        return sandbox.start([*COMMAND, "queue", *words, "--redis", url or self.url])
