"""Queue workers."""

import re

from watchdog_sidecar.config.runtimes.model import STOP, Kin, Role, Runtime, program
from watchdog_sidecar.config.steps import parse_steps

# resque-3.0.0: Waiting for mail                      a worker
# resque-3.0.0: Forked 4127 at 1767168000             a worker with a job process
# resque-3.0.0: Processing mail since 1767168000 [X]  whichever runs a job, and all that the job forks
_RESQUE_TITLE = r"^\S*resque-\d[\w.]*: (Waiting for|Paused|Forked|Processing)\b"
_RESQUE = program(r"(?:rake|rails)(?: \S+)* resque:work", "^resque: Starting", _RESQUE_TITLE)
_RESQUE_MEND = 'Add `require "watchdog_sidecar/resque"` to the Rakefile'


def _resque_state(cmdline: str) -> str | None:
    """None while it boots, and for a title of the app's own."""
    return found[1] if (found := re.search(_RESQUE_TITLE, cmdline)) else None


def _resque_role(kin: Kin) -> Role | None:
    process, state = kin.process, _resque_state(kin.process.cmdline)
    if kin.parent and kin.parent_role is Role.WORKER:
        # The worker's title may have been read before it forked.
        forked_for_a_job = state == "Processing" and _resque_state(kin.parent.cmdline) != "Processing"
        return Role.JOB if forked_for_a_job or f": Forked {process.pid} at" in kin.parent.cmdline else None
    if kin.adapter == "resque" or kin.was is Role.WORKER:
        return Role.WORKER
    if not _RESQUE.search(process.cmdline):
        return None
    # A fork that runs a job may have outlived its worker. resque-pool gives its workers a process group each.
    if process.forked and state == "Processing" and not process.pid == process.pgid != process.session:
        return Role.UNSURE
    return Role.WORKER


def _resque_booted(kin: Kin) -> bool:
    cmdline = kin.process.cmdline
    return bool(_resque_state(cmdline)) or not _RESQUE.search(cmdline)


_RQ = program(r"rq(?:\.cli)? worker(?:-pool)?|(?:manage\.py |django-admin )?rqworker(?:-pool)?", "^rq:worker:")
_RQ_POOL = program(r"rq(?:\.cli)? worker-pool|(?:manage\.py|django-admin) rqworker-pool")


def _rq_role(kin: Kin) -> Role | None:
    process = kin.process
    if kin.parent_role is Role.WORKER:
        # SpawnWorker starts a new interpreter. Any other program was started by a job of SimpleWorker.
        if not (process.forked or ".main_work_horse(" in process.cmdline or _RQ.search(process.cmdline)):
            return None
        return Role.JOB if process.pgid == process.pid else Role.HELPER
    if kin.adapter == "rq" or kin.forked_by_master:
        return Role.WORKER
    if not _RQ.search(process.cmdline):
        return None
    return Role.MASTER if _RQ_POOL.search(process.cmdline) else Role.WORKER


_CELERY = program(r"celery(?: \S+)*(?<! -A)(?<! --app) worker", r"^\[celeryd: ")
_CELERY_ONE_PROCESS = re.compile(r" (?:-P ?|--pool[ =])(?:solo|threads|gevent|eventlet)\b")
_CELERY_MEND = "Start it with `celery worker -I watchdog_sidecar.adapters.celery`"


def _celery_role(kin: Kin) -> Role | None:
    cmdline = kin.process.cmdline
    if cmdline.startswith("[celery beat]"):
        return Role.HELPER
    if kin.parent_role is Role.WORKER:
        return None
    if kin.adapter == "celery" or (kin.parent_role is Role.MASTER and "PoolWorker-" in cmdline):
        return Role.WORKER
    if kin.forked_by_master or (kin.parent_role is Role.MASTER and cmdline.endswith(" --billiard-fork")):
        if not kin.inspection:
            return Role.UNSURE
        return Role.WORKER if "INT" in kin.inspection.ignored else Role.HELPER
    if not _CELERY.search(cmdline) or "PoolWorker-" in cmdline:  # the latter was forked by a task
        return None
    return Role.WORKER if _CELERY_ONE_PROCESS.search(cmdline) else Role.MASTER


def _celery_booted(kin: Kin) -> bool | None:
    """Until the main process has set up its handlers, TERM ends it outright."""
    return "TERM" in kin.inspection.caught if kin.inspection and kin.parent_role is not Role.MASTER else None


_PUBSUB_RUNNER = program(r"watchdog(?:[-_]sidecar)? pubsub")


def _pubsub_role(kin: Kin) -> Role | None:
    if kin.adapter == "pubsub":
        return Role.WORKER
    # A Python subscriber runs its jobs itself: its children are helpers of any age.
    runner = kin.parent_role is Role.WORKER and kin.parent and _PUBSUB_RUNNER.search(kin.parent.cmdline)
    return Role.JOB if runner and kin.process.pgid == kin.process.pid else None


QUEUE_RUNTIMES = (
    Runtime(
        "resque",
        _RESQUE,
        _resque_role,
        _resque_booted,
        unsure_mend=_RESQUE_MEND,
        stop=parse_steps("QUIT, idle 1h, 30s, KILL"),
        job_stop=parse_steps("KILL"),
        forks_jobs=True,
        job_title=re.compile(r": (?:Processing .* \[(?:.*::JobWrapper|(.+))\]$|(?P<idle>Waiting for|Paused))"),
        busy_unless_told=True,
        adapter="resque",
        adapter_mend=_RESQUE_MEND,
    ),
    Runtime(
        "rq",
        _RQ,
        _rq_role,
        job_stop=parse_steps("KILL"),
        job_title=re.compile(r"^rq:worker:.*: Processing (\S+) from "),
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
        _celery_booted,
        inspects=True,
        unsure_mend=_CELERY_MEND,
        stop=parse_steps("USR2, idle 1h, 30s, KILL"),
        lone_stop=STOP,
        busy_unless_told=True,
        adapter="celery",
        adapter_mend=_CELERY_MEND,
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
