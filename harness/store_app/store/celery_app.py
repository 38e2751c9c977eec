import json
import os

from celery import Celery

from store import causes

app = Celery()
app.conf.update(json.loads(os.environ["TASKS_SETTINGS"]))


def add_task(job):
    @app.task(name=f"store.{job.__name__}")
    def task(customer):
        job()


for job in causes.search, causes.export, causes.nothing:
    add_task(job)
