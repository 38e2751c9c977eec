"""The jobs as a Celery app."""

import json
import os

import jobs
from celery import Celery, signals

app = Celery()
app.conf.update(json.loads(os.environ["TASKS_SETTINGS"]))
app.task(jobs.mail, name="jobs.mail")
app.task(jobs.report, name="jobs.report")


@signals.task_failure.connect
def note_failure(args, **_):
    jobs.note("failed", args[0], os.getpid())
