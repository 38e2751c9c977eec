"""The jobs as Huey tasks."""

import os

import jobs
from huey import RedisHuey

huey = RedisHuey("huey", url=os.environ["REDIS_URL"], results=False)
huey.task()(jobs.mail)
