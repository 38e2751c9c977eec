"""Queue workers."""

import re

from watchdog_sidecar.config.runtimes.model import Kin, Role, Runtime, program
from watchdog_sidecar.config.steps import parse_steps

_RESQUE = re.compile(r"^\S*resque-[\d.]+\S*: ")


def _resque_role(kin: Kin) -> Role | None:
    if not _RESQUE.search(kin.process.cmdline):
        return None
    return Role.JOB if kin.parent_role is Role.WORKER else Role.WORKER


_RQ = program(r"rq(?:\.cli)? worker(?:-pool)?|rqworker", "^rq:worker:")


def _rq_role(kin: Kin) -> Role | None:
    process = kin.process
    if kin.parent_role is Role.WORKER:
        return Role.JOB if process.pgid == process.pid else Role.HELPER if process.forked else None
    if kin.adapter == "rq" or kin.forked_by_master:
        return Role.WORKER
    if not _RQ.search(process.cmdline):
        return None
    return Role.MASTER if " worker-pool" in process.cmdline else Role.WORKER


_CELERY = program(r"celery(?: \S+)* worker", r"^\[celeryd: ")


def _celery_role(kin: Kin) -> Role | None:
    if kin.parent_role is Role.WORKER:
        return None
    if kin.adapter == "celery" or "PoolWorker-" in kin.process.cmdline:
        return Role.WORKER
    if not kin.forked_by_master:
        return Role.MASTER if _CELERY.search(kin.process.cmdline) else None
    if not kin.inspection:
        return Role.UNSURE
    return Role.WORKER if "INT" in kin.inspection.ignored else Role.HELPER


def _pubsub_role(kin: Kin) -> Role | None:
    if kin.adapter == "pubsub":
        return Role.WORKER
    return Role.JOB if kin.parent_role is Role.WORKER and kin.process.pgid == kin.process.pid else None


QUEUE_RUNTIMES = (
    Runtime(
        "resque",
        _RESQUE,
        _resque_role,
        lambda kin: True,
        stop=parse_steps("QUIT, idle 1h, 30s, KILL"),
        job_stop=parse_steps("KILL"),
        forks_jobs=True,
        job_title=re.compile(r": Processing .* \[(?!ActiveJob::)(.+)\]$"),
        busy_unless_told=True,
        adapter="resque",
        adapter_mend='Add `require "watchdog_sidecar/resque"` to the Rakefile',
    ),
    Runtime(
        "rq",
        _RQ,
        _rq_role,
        job_stop=parse_steps("KILL"),
        forks_jobs=True,
        busy_unless_told=True,
        adapter="rq",
        adapter_mend="Start it with `rq worker -w watchdog_sidecar.adapters.rq.Worker`",
        risk_without_adapter="a TERM just after a job is dequeued loses that job",
        holds_without_adapter=True,
    ),
    Runtime(
        "celery",
        _CELERY,
        _celery_role,
        inspects=True,
        unsure_mend="Start it with `celery worker -I watchdog_sidecar.adapters.celery`",
        stop=parse_steps("USR2, idle 1h, 30s, KILL"),
        busy_unless_told=True,
        adapter="celery",
        adapter_mend="Start it with `celery worker -I watchdog_sidecar.adapters.celery`",
        risk_without_adapter="any signal that ends a pool child loses its task",
        holds_without_adapter=True,
    ),
    Runtime(
        "pubsub",
        re.compile(r"(?!)"),  # a subscriber can be any program: only its report gives it away
        _pubsub_role,
        forks_jobs=True,
        busy_unless_told=True,
        adapter="pubsub",
        adapter_mend="Subscribe through watchdog_sidecar.adapters.pubsub, or run `watchdog pubsub`",
        risk_without_adapter="no subscriber is recognised",
    ),
)
