"""The jobs as Huey tasks."""

import os

import jobs
from huey import RedisHuey, signals

huey = RedisHuey("huey", url=os.environ["REDIS_URL"], results=False)
huey.task()(jobs.mail)


@huey.signal(signals.SIGNAL_INTERRUPTED)
def note_failure(_, task):
    jobs.note("failed", task.args[0], os.getpid())
