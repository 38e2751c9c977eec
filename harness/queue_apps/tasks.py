"""The jobs as a Celery app."""

import json
import os

import jobs
from celery import Celery, signals

app = Celery(include=["tasks"])
app.conf.update(json.loads(os.environ["TASKS_SETTINGS"]))
for job in (jobs.mail, jobs.report, jobs.leak):
    app.task(job, name=f"jobs.{job.__name__}")


@signals.task_failure.connect
def note_failure(args, **_):
    jobs.note("failed", args[0], os.getpid())
