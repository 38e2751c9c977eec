"""Walks one process through its stop sequence. Each step is taken once."""

from watchdog_sidecar.messages.actions import RunHook, Send
from watchdog_sidecar.messages.events import Event, Exited, Problem, Recycled, Signalled
from watchdog_sidecar.policy.leaks import suspects_note
from watchdog_sidecar.policy.levels import Offence
from watchdog_sidecar.policy.state import Node, Turn
from watchdog_sidecar.runtimes.model import Role
from watchdog_sidecar.steps import KILL, Signal, Steps, Wait
from watchdog_sidecar.units import counted, show_duration

STUCK_AFTER = 10.0
# Time for a signalled worker to stop taking jobs, before it is killed for the one that broke a limit.
_JOB_GRACE = 1.0


def describe(node: Node, offence: Offence, now: float) -> str:
    if node.role is Role.JOB:
        return f"job process {node.pid} of worker {node.place.owner}: {offence}"
    jobs = f" and {counted(node.report.jobs, 'job')}" if node.report else ""
    return f"worker {node.pid}: {offence}, after {show_duration(now - node.process.started)}{jobs}"


def steps_for(node: Node, offence: Offence, turn: Turn) -> Steps:
    config = node.pool.config
    if offence.is_hard:
        return (KILL,)
    if node.role is Role.JOB:
        return config.job_stop
    return config.stop or node.stop_plan(turn).steps


class Stop:
    def __init__(self, node: Node, offence: Offence, turn: Turn) -> None:
        self.node = node
        self.offence = offence
        self.began = turn.now
        self.announced = False
        self.signals_sent = 0
        self.killed = False
        self.stuck = False
        self.hooked = False  # waiting for the `before` hook
        self._after = node.pool.config.after
        self._steps = steps_for(node, offence, turn)
        self._presumed_busy = node.stop_plan(turn).presumed_busy
        self._index = 0
        self._step_began = turn.now
        self._idle: tuple[int, float] | None = None  # the `idle` step still in force, and its deadline
        self._interrupted = 0
        self._resumes = node.draining and not offence.is_hard
        if (hook := node.pool.config.before) and not offence.at_once and not self._resumes:
            self.hooked = True
            message = f"about to recycle {describe(node, offence, turn.now)}"
            turn.actions.append(RunHook(hook, "before", self._recycled(message, turn), node.process))

    def unhook(self, turn: Turn) -> None:
        self.hooked, self.began, self._step_began = False, turn.now, turn.now

    def escalate(self, offence: Offence, turn: Turn) -> None:
        """A hard limit ends the stop now, wherever it is."""
        if not self.killed:
            self.hooked, self._idle, self._resumes = False, None, False
            self._steps, self._index = (KILL,), 0
            self.offence = self.offence if self.announced else offence

    def advance(self, turn: Turn) -> None:
        if self.hooked and self.node.offence and self.node.offence.at_once:
            self.unhook(turn)
        while not self.hooked and self._index < len(self._steps):
            step = self._steps[self._index]
            if isinstance(step, Wait):
                if not self._waited(step, turn):
                    return
            elif self._idle and self._spared(self._idle[1], turn):
                # It was idle for a moment only, and took one last job.
                self._index = self._idle[0]
                continue
            else:
                self._idle = None
                self._send(step, turn)
            self._index, self._step_began = self._index + 1, turn.now
        if not self.hooked and not self.stuck and turn.passed(self.node.pid, self._step_began + STUCK_AFTER):
            self.stuck = True
            turn.events.append(Problem(self.node.pool.name, self.why_stuck(), "stuck"))

    def why_stuck(self) -> str:
        whom = f"{self.node.role.value} {self.node.pid}"
        if self.killed:
            return f"{whom} is still there after KILL. It is stuck in the kernel: check its disks and mounts"
        return f"{whom} is still there after the last step of `stop`. End the sequence with KILL"

    def finish(self, turn: Turn) -> None:
        """The process has exited."""
        node, seconds = self.node, turn.now - self.began
        if not self.announced:
            return
        in_progress = node.report.busy if node.report and node.report.busy else 0
        interrupted = 1 if node.role is Role.JOB else self._interrupted or in_progress
        message = f"{node.role.value} {node.pid} exited in {show_duration(seconds)}"
        if interrupted and node.role is Role.WORKER:
            message += f", with {counted(interrupted, 'job')} interrupted"
        event = Exited(node.pool.name, message, node.pid, self.offence.reason, node.role.value, seconds, interrupted)
        turn.events.append(event)
        if self._after:
            turn.actions.append(RunHook(self._after, "after", event))

    def _waited(self, step: Wait, turn: Turn) -> bool:
        if step.for_idle:
            if not self._idle or self._idle[0] != self._index:
                self._idle = self._index, self._step_began + step.seconds
            return not self._spared(self._idle[1], turn)
        deadline = self._step_began + step.seconds
        if self._only_the_bad_job_is_left():
            deadline = min(deadline, self._step_began + _JOB_GRACE)
        return turn.passed(self.node.pid, deadline)

    def _spared(self, deadline: float, turn: Turn) -> bool:
        offence = self.node.offence
        hurry = self.offence.reason == "no_jobs" or (offence and (offence.runaway or offence.at_once))
        return not hurry and self._busy() and not turn.passed(self.node.pid, deadline)

    def _busy(self) -> bool:
        node = self.node
        if node.job_processes:
            return True
        if node.report and node.report.busy is not None:
            return node.report.busy > 0
        return self._presumed_busy

    def _only_the_bad_job_is_left(self) -> bool:
        offence, report = self.node.offence, self.node.report
        return bool(offence and offence.rule.kind.scope == "job" and report and report.busy == 1)

    def _send(self, signal: Signal, turn: Turn) -> None:
        node, pool = self.node, self.node.pool
        if self._resumes and signal != KILL:
            self._resumes, self.announced = False, True
            message = f"{describe(node, self.offence, turn.now)}; it is already draining, so no {signal} is sent"
            turn.events.append(Event(pool.name, message))
            return
        target = node.process
        if signal.to_parent:
            parent = turn.census.tree.find(node.place.parent.identity) if node.place.parent else None
            if not parent or turn.census.protection(parent, pool.config):
                message = f"skipping {signal}: the parent of worker {node.pid} is gone or is never signalled"
                pool.problem(turn, "permission", message, topic="parent")
                return
            target = parent
        if signal == KILL:
            self._kill_members(Role.JOB, turn)  # first, or the job would go on as an orphan
        turn.actions.append(Send(target, signal.name, node.pid, self._announce(signal, target.pid, turn)))
        self.signals_sent += 1
        if signal == KILL:
            self.killed = True
            self._interrupted = len(node.job_processes)
            self._kill_members(Role.CHILD, turn)
            self._kill_members(Role.HELPER, turn)

    def _kill_members(self, role: Role, turn: Turn) -> None:
        node = self.node
        below = {process.pid for process in turn.census.tree.subtree(node.process)[1:]}
        members = [m for m in node.owner.members if m.pid in below] if node.owner else node.members
        turn.actions += (Send(m.process, "KILL", m.pid, ()) for m in members if m.role is role)

    def _announce(self, signal: Signal, pid: int, turn: Turn) -> tuple[Event, ...]:
        node, pool = self.node, self.node.pool.name
        if self.announced:
            took = show_duration(turn.now - self.began)
            hard = node.offence if node.offence and (node.offence.at_once or node.offence.runaway) else None
            message = f"{node.role.value} {node.pid} is still there after {took}{f', at {hard}' if hard else ''}"
            return (Signalled(pool, f"{message}; sent {signal}", pid, signal.name),)
        self.announced = True
        verb = "ending" if node.role is Role.JOB else "recycling"
        message = f"{verb} {describe(node, self.offence, turn.now)}; sent {signal}{suspects_note(node)}"
        return self._recycled(message, turn), Signalled(pool, "", pid, signal.name)

    def _recycled(self, message: str, turn: Turn) -> Recycled:
        node = self.node
        jobs, age = node.report.jobs if node.report else None, turn.now - node.process.started
        return Recycled(node.pool.name, message, node.pid, self.offence.reason, node.role.value, node.rss, jobs, age)
