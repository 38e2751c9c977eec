"""What starts a worker again once it has exited, and what to do when that does not happen."""

from itertools import islice

from watchdog_sidecar.messages.events import Advice, Event
from watchdog_sidecar.messages.readings import CGROUP, RESTART
from watchdog_sidecar.policy.group import Group
from watchdog_sidecar.policy.member import Member
from watchdog_sidecar.policy.pool import Pool
from watchdog_sidecar.policy.step import Step

_ASKED_EVERY = 10.0
_OR_NOTHING = "or set `max_unavailable: 100%` if nothing should"


def advise(pool: Pool, worker: Member, step: Step) -> bool:
    """For the first worker of a pool that has no master. False while a reading for that is out."""
    if pool.restart_advice or worker.placement.supervised or pool.config.evict or pool.config.max_unavailable.is_all:
        return True
    if not worker.samples.has(CGROUP):
        return False
    ancestors = list(islice(step.discovery.tree.ancestors(worker.process), 3))
    unit = containment.name.rpartition("/")[2] if (containment := pool.cgroups.of(worker.pid)) else ""
    is_set = False
    if any("supervisord" in " ".join(one.cmdline.split()[:2]) for one in ancestors):
        advice = "supervisord restarts a program that exits with 0 only with `autorestart=true`"
    elif step.pod:
        advice = (
            "The kubelet restarts its container, with a back-off that grows to five minutes (CrashLoopBackOff). "
            "Set `evict: true` to have the pod replaced at once, in turn with its replicas"
        )
    elif unit.endswith(".service") and any(one.name == "systemd" for one in ancestors[:2]):
        restart = worker.samples.value(RESTART)
        # A busy systemd is asked again, but a recycle does not wait for that.
        if not restart and not (worker.samples.has(RESTART) and worker.verdict.offence):
            worker.samples.has_fresh(worker.process, RESTART, _ASKED_EVERY, step)
            return False
        if is_set := restart in ("always", "on-success"):
            advice = f"systemd restarts {unit} up to its start limit, which StartLimitIntervalSec=0 lifts"
        elif restart:
            advice = f"A graceful stop exits with 0, so {unit} needs Restart=always, and StartLimitIntervalSec=0"
        else:
            advice = f"See that {unit} has Restart=always, and StartLimitIntervalSec=0 to lift its start limit"
    else:
        advice = f"Have its parent or systemd (Restart=always) restart it, {_OR_NOTHING}"
    pool.restart_advice = advice
    step.events.append((Event if is_set else Advice)(pool.name, f"{worker} has no master to replace it. {advice}"))
    return True


def why_not_replaced(pool: Pool, group: Group) -> str:
    if group.master:
        return f"Master {group.master[0]} may have scaled down, or fails to fork. See its log, {_OR_NOTHING} replace it"
    return pool.restart_advice or f"Have its parent restart it, {_OR_NOTHING}"
