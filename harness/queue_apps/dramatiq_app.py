"""The jobs as Dramatiq actors."""

import os
import time

import dramatiq
import jobs
from dramatiq.brokers.redis import RedisBroker

dramatiq.set_broker(RedisBroker(url=os.environ["REDIS_URL"]))
dramatiq.actor(jobs.mail)


def helper():
    """For --fork-function."""
    time.sleep(3600)
