"""Ten jobs, as Flask routes and as Celery tasks. `search` leaks; `export` allocates and frees twenty times as much.

LEAK and CHURN, in the environment, each name one of KINDS.
"""

import json
import os
import random

KIB = 1024
_leaked = []


def objects(size):
    return [{"id": n, "text": f"row {n}"} for n in range(size // 280)]


def buffers(size):
    return [b"x" * (64 * KIB + n) for n in range(size // (64 * KIB))]


def cycles(size):
    """Only the garbage collector frees these."""
    rows = objects(size)
    for row in rows:
        row["table"] = rows
    return rows


def mixed(size):
    return random.choice([objects, buffers, cycles])(size)


KINDS = {"objects": objects, "buffers": buffers, "cycles": cycles, "mixed": mixed, "nothing": lambda size: None}


def search():
    _leaked.append(KINDS[os.environ["LEAK"]](random.randint(128, 384) * KIB))


def export():
    KINDS[os.environ["CHURN"]](random.randint(2560, 7680) * KIB)


def plain():
    json.dumps(objects(random.randint(1, 50) * KIB))


JOBS = {"search": search, "export": export} | dict.fromkeys(
    ["cart", "checkout", "help", "home", "login", "orders", "product", "reviews"], plain
)


def web():
    from flask import Flask

    app = Flask("shop")
    for name, job in JOBS.items():
        app.add_url_rule(f"/{name}/<item>", name, lambda item, job=job: job() or "ok", methods=["POST"])
    return app


if "TASKS_SETTINGS" in os.environ:
    from celery import Celery

    app = Celery()
    app.conf.update(json.loads(os.environ["TASKS_SETTINGS"]))
    for name, job in JOBS.items():
        app.task(job, name=f"shop.{name}")
