"""Whatever happens on the machine, and in whatever order, the watchdog keeps its promises."""

import os
from math import inf

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from harness.simulation import MIB, Machine
from watchdog_sidecar.host.table import RESCAN_EVERY
from watchdog_sidecar.messages.memory import Cgroup, Containment
from watchdog_sidecar.messages.readings import Report

AGE, POOL_LIMIT, CEILING = 90, 2500, 10000
# How the pool is found, the command lines of a master and of a worker, and the adapter.
SERVERS = {
    "match": ("match: {cmdline: app}", "app", "app", ""),
    "children": ("match: {cmdline: app}, select: children", "app", "app", ""),
    "gunicorn": ("runtime: gunicorn", "gunicorn: master [app]", "gunicorn: worker [app]", "gunicorn"),
    "rq": ("runtime: rq", "rq worker-pool", "rq worker-pool", "rq"),
}
limits = st.fixed_dictionaries(
    {
        "rss": st.sampled_from([100, 200]),
        "jobs": st.sampled_from([10, 1000]),
        "unavailable": st.integers(1, 2),
        "pool_rule": st.sampled_from([None, "max_pool_memory", "hard_pool_memory"]),
        "hook": st.booleans(),
        "percent": st.booleans(),
        "surge": st.sampled_from(["true", "auto", "false"]),
        "observes": st.sampled_from([False, False, False, True]),
    }
)
index = st.integers(0, 50)
delays = st.sampled_from([0.1, 0.1, 3, 25, inf])


def pool(server, rss, jobs, unavailable, pool_rule, hook, percent, surge, observes):
    rss, total = (f"{100 * size / CEILING:g}%" if percent else f"{size}MiB" for size in (rss, POOL_LIMIT))
    keys = [SERVERS[server][0], f"max_rss: {rss}, hard_rss: 900MiB, max_jobs: {jobs}, max_age: {AGE}s..{AGE}s"]
    keys.append(f"max_unavailable: {unavailable}, stop: [TERM, idle 20s, 5s, KILL]")
    keys.append(f"{pool_rule}: {total}" if pool_rule else "")
    keys.append("hooks: {before: {run: [ask], veto: true, timeout: 5s}}" if hook else "")
    keys.append(f"surge: {surge}" if server == "gunicorn" else "")
    keys.append("mode: observe" if observes else "")
    return ", ".join(filter(None, keys))


class Life(RuleBasedStateMachine):
    @initialize(server=st.sampled_from(list(SERVERS)), limits=limits, count=st.integers(1, 5), late=st.booleans())
    def boot(self, server, limits, count, late):
        self.server, self.limits, self.wanted = server, limits, count
        machine = self.machine = Machine(pool(server, **limits))
        machine.on_signal, machine.on_hook = self.check_signal, self.answer_hook
        machine.containment = self.containment
        _, master_line, self.worker_line, self.adapter = SERVERS[server]
        self.workers, self.owners, self.jobs, self.free_pids = [], {}, set(), []
        self.strays, self.changed_user_at = [], {}
        self.respawn_in, self.boots_in, self.hook_takes, self.hook_succeeds = 0.1, 0.1, 0.1, True
        self.pool_was_over_at, self.crashes_in, self.has_vetoed = -inf, inf, False
        wrapper = machine.spawn("sh entry.sh" if late else f"sh -c {master_line}", age=500, rss=99 * MIB)
        self.master = machine.spawn("prepare" if late else master_line, parent=wrapper, age=499, rss=999 * MIB)
        self.master.drains_in, self.master.on_exit = inf, lambda: machine.exit(wrapper)
        if late:
            machine.run(5).exec(self.master, master_line)
        for _ in range(count):
            self.start_worker()
        machine.run(1.5)

    def containment(self, fake):
        used = sum(one.rss or 0 for one in (self.master, *self.workers, *self.owners) if one.alive) + 99 * MIB
        cgroup = Cgroup("/app", CEILING * MIB, used, until_kill=CEILING * MIB - used)
        return Containment("/app", (cgroup,), 9 * CEILING * MIB)

    def living(self):
        return [worker for worker in self.workers if worker.alive]

    def pick(self, number):
        return self.living()[number % len(self.living())]

    def start_worker(self, pid=None):
        machine = self.machine
        if not self.master.alive or len(self.living()) >= self.wanted:
            return None
        worker = machine.fork(self.master, pid=pid, report=Report(0, ready=False, adapter=self.adapter))
        machine.change(worker, cmdline=self.worker_line)
        worker.on_exit = lambda: self.worker_exited(worker)
        self.workers.append(worker)
        machine.after(self.boots_in, lambda: worker in self.workers and machine.report(worker, ready=True))
        if self.crashes_in < self.boots_in:
            machine.after(self.crashes_in, lambda: worker in self.workers and machine.exit(worker))
        return worker

    def worker_exited(self, worker):
        self.note_pool(worker)
        self.free_pids.append(worker.pid)
        self.machine.after(self.respawn_in, self.start_worker)

    def answer_hook(self, order):
        self.has_vetoed |= not self.hook_succeeds or self.hook_takes > 5
        self.machine.after(self.hook_takes, lambda: self.machine.end_hook(self.hook_succeeds, order))

    def note_pool(self, *leaving):
        """The pool's total is known from a sweep, so it may be a moment old."""
        family = [fake for fake in (self.master, *self.workers, *self.owners) if fake.alive or fake in leaving]
        if sum(fake.rss or 0 for fake in family) + 99 * MIB > POOL_LIMIT * MIB:
            self.pool_was_over_at = self.machine.now

    def broken(self, worker):
        rss = (worker.rss or 0) / MIB
        rules = {
            "hard": rss > 900,
            "runaway": rss >= 2 * self.limits["rss"],
            "rss": rss > self.limits["rss"],
            "jobs": worker.report.jobs >= self.limits["jobs"] and worker.process.uid == os.geteuid(),
            "age": self.machine.now - worker.process.started >= AGE,
        }
        return {name for name, holds in rules.items() if holds}

    def check_signal(self, fake, signal):
        self.note_pool()
        for_the_pool = self.machine.now - self.pool_was_over_at < 10 and self.limits["pool_rule"]
        if fake is self.master:
            assert self.server == "gunicorn" and signal in ("TTIN", "TTOU"), "a master is only asked for a spare"
            self.change_count(1 if signal == "TTIN" else -1)
        elif fake in self.owners:
            assert signal == "KILL"
            assert fake in self.jobs or self.owners[fake].signals[-1:] == ["KILL"], "a child goes with its worker only"
        else:
            assert fake in self.workers, "no signal to a non-worker, or to the next owner of a pid"
            if fake.signals:
                assert signal == "KILL", "each step is taken once"
            elif not for_the_pool:
                self.check_first_signal(fake, signal)
            if self.adapter == "gunicorn":
                self.machine.report(fake, draining=True)

    def check_first_signal(self, worker, signal):
        broken = self.broken(worker)
        assert broken, "no signal without a broken rule"
        assert not self.limits["observes"], "a pool that observes begins no stop"
        assert signal == "TERM" or "hard" in broken or worker.report.draining
        # A hook, or a slow read, parts the signal from the moment at which its turn was given.
        if "hard" in broken or self.machine.hooks or worker.reads or worker.report.draining or not self.serves(worker):
            return
        others = [other for other in self.living() if other is not worker]
        stopping = [other for other in others if other.signals]
        spares = self.master.signals.count("TTIN") - self.master.signals.count("TTOU")
        if len(stopping) - spares >= self.limits["unavailable"]:
            assert "rss" in broken, "age and job recycles wait for their turn"
            assert any(map(self.serves, others)) or "runaway" in broken, "the last ready one stays"

    def serves(self, worker):
        return not worker.signals and bool(worker.report.ready or worker.report.jobs)

    def change_count(self, by):
        self.wanted += by
        self.machine.after(self.respawn_in, self.start_worker)
        if len(self.living()) > self.wanted:
            retired = max(self.living(), key=lambda worker: (worker.report.draining, worker.process.start))
            if not retired.report.draining:
                self.machine.report(retired, draining=True)
                self.machine.after(retired.drains_in, lambda: self.machine.exit(retired))

    @rule(seconds=st.sampled_from([0.01, 0.3, 2, 11, 45]))
    def time_passes(self, seconds):
        self.machine.run(seconds)
        self.note_pool()

    @rule(respawn_in=delays, boots_in=delays, hook_takes=delays, hook_succeeds=st.booleans())
    def others_change_pace(self, respawn_in, boots_in, hook_takes, hook_succeeds):
        self.respawn_in, self.boots_in = respawn_in, boots_in
        self.hook_takes, self.hook_succeeds = hook_takes, hook_succeeds

    @rule(crashes_in=st.sampled_from([0.5, 2, inf]))
    def new_workers_crash_as_they_boot(self, crashes_in):
        self.crashes_in, self.boots_in = crashes_in, 3

    @precondition(living)
    @rule(megabytes=st.sampled_from([150, 250]), drains_in=st.sampled_from([8, inf]))
    def all_pass_their_limit_in_long_jobs(self, megabytes, drains_in):
        self.note_pool()
        for worker in self.living():
            worker.rss, worker.drains_in = megabytes * MIB, drains_in
            self.machine.report(worker, busy=1)
        self.machine.run(4)

    @rule(limits=limits)
    def reload(self, limits):
        self.limits = limits
        self.machine.reload(pool(self.server, **limits))

    @rule()
    def watchdog_restarts(self):
        self.machine.restart_watchdog()
        # What a worker has left behind is known from history alone, so a plain match now takes it for a worker.
        # So is the age of a counter file that was written before an exec.
        for stray in [*self.strays, *(fake for fake, owner in self.owners.items() if not owner.alive)]:
            self.machine.exit(stray)
        if not self.master.alive or not self.living():
            for fake in (self.master, *self.workers, *self.owners):
                self.machine.exit(fake)
        self.machine.run(0.2)

    @precondition(lambda self: len(self.living()) < 6)
    @rule(reuse=st.booleans(), as_root=st.booleans())
    def master_forks(self, reuse, as_root):
        self.machine.run(0.02)
        self.wanted = max(self.wanted, len(self.living()) + 1)
        worker = self.start_worker(self.free_pids.pop() if reuse and self.free_pids else None)
        if worker and as_root:  # it changes to the app's user only after a long boot
            self.machine.change(worker, uid=os.geteuid() + 1)
            worker.permitted = False
            self.machine.after(8, lambda: self.drop_privileges(worker))

    def drop_privileges(self, worker):
        self.machine.change(worker, uid=os.geteuid())
        worker.permitted, self.changed_user_at[worker] = True, self.machine.now

    @precondition(lambda self: self.free_pids)
    @rule()
    def bystander_takes_a_pid(self):
        self.machine.run(0.02).spawn("vim", pid=self.free_pids.pop(), rss=999 * MIB)

    @precondition(living)
    @rule(number=index, megabytes=st.sampled_from([None, 10, 150, 250, 450, 950]))
    def memory_changes(self, number, megabytes):
        self.note_pool()
        self.pick(number).rss = megabytes and megabytes * MIB

    @precondition(living)
    @rule(number=index, jobs=st.sampled_from([0, 1, 20]), busy=st.integers(0, 1), drains_in=delays)
    def worker_works(self, number, jobs, busy, drains_in):
        worker = self.pick(number)
        worker.drains_in = drains_in
        self.machine.report(worker, jobs=worker.report.jobs + jobs, busy=busy)

    @precondition(living)
    @rule(number=index, reads=st.sampled_from([0, 0.7, "fail", "hang", "lost"]))
    def reads_go_wrong(self, number, reads):
        self.machine.run(1.2)
        if self.living():
            self.pick(number).reads = reads

    @precondition(living)
    @rule(number=index, detached=st.booleans(), megabytes=st.sampled_from([20, 999]))
    def worker_forks(self, number, detached, megabytes):
        machine, worker = self.machine, self.pick(number)
        detached = detached and self.master.alive
        child = machine.run(0.02).fork(worker, rss=megabytes * MIB) if worker.alive else None
        if child and worker.alive:
            self.owners[child] = worker
            if detached:
                machine.change(child, ppid=1, session=child.pid, pgid=child.pid)
            elif self.server == "rq":
                machine.change(child, pgid=child.pid)
                self.jobs.add(child)
            machine.run(1.2)
        elif child:
            machine.exit(child)

    @precondition(living)
    @rule(number=index)
    def worker_becomes_another_program(self, number):
        worker = self.pick(number)
        self.machine.run(1.2)
        if (
            not worker.alive or worker.reads or worker.signals or not worker.permitted
        ):  # a late answer about what it was cannot be told from a true one
            return
        self.note_pool()
        self.workers.remove(worker)
        for child in [child for child, owner in self.owners.items() if owner is worker]:
            self.machine.exit(child)
        self.machine.exec(worker, "psql")
        worker.on_exit = None
        self.strays.append(worker)

    @precondition(lambda self: self.master.alive and len(self.living()) > 1)
    @rule()
    def master_dies(self):
        for stray in [fake for fake in self.owners if fake.process.ppid == 1]:
            self.machine.exit(stray)
        for worker in self.living():
            worker.reads = 0
        self.machine.run(10).exit(self.master)

    @precondition(living)
    @rule(number=index, reused=st.booleans())
    def worker_exits(self, number, reused):
        self.machine.exit(self.pick(number))
        if reused:
            self.bystander_takes_a_pid()

    @invariant()
    def each_offender_is_being_stopped_or_has_a_true_wait_with_a_deadline(self):
        # The watchdog needs a moment to see what has just changed.
        for _ in range(6):
            if not (faults := [fault for worker in self.living() if (fault := self.fault_in_wait_of(worker))]):
                return
            self.machine.run(1.1)
        raise AssertionError(faults)

    def fault_in_wait_of(self, worker):
        view = self.machine.view(worker)
        is_unseen = worker.reads or not self.master.alive  # then a fresh watchdog may take it for something else
        if not self.broken(worker) or worker.signals or self.limits["observes"] or (is_unseen and not view):
            return None
        if view and view.state in ("confirming", "hook", "stopping", "lingering"):
            return None
        if not view or not view.wait:
            return None if is_unseen else f"{worker.pid} breaks {self.broken(worker)}, and waits for nothing: {view}"
        if view.wait.seconds <= 0:
            return f"the deadline of {view.wait} has passed"
        return None if self.is_true(view.wait.cause, worker) else f"{view.wait} is not true"

    def is_true(self, cause, worker):
        others = [other for other in self.living() if other is not worker]
        reads_go_wrong = any(one.reads for one in self.living())
        is_foreign = any(map(self.seems_foreign, self.living()))
        are_down = sum(not self.serves(one) or one.report.draining for one in others)
        has_lost_one = any(not one.alive for one in self.workers)
        # A worker that is being confirmed, or whose hook runs, has its turn but no signal yet.
        has_turn = any((view := self.machine.view(one)) and view.leaving for one in others)
        is_short = bool(are_down or has_lost_one or has_turn or reads_go_wrong or is_foreign)
        is_memory = "rss" in self.broken(worker) or self.limits["pool_rule"]
        causes = {
            "turn": is_short,
            "backlog": is_short,
            "slow_stop": any(one.signals or one.report.draining for one in others) or has_turn,
            "no_replacement": has_lost_one,
            "not_ready": not all(map(self.serves, self.living())) or has_lost_one or is_foreign or reads_go_wrong,
            "last_worker": are_down == len(others) or has_turn or reads_go_wrong or is_foreign,
            "spare": self.server == "gunicorn" and self.limits["surge"] != "false",
            "surge": self.server == "gunicorn" and self.limits["surge"] != "false",
            "futile": is_memory and has_lost_one,
            "trial": is_memory and has_lost_one,
            "veto": self.has_vetoed,
            "permission": self.seems_foreign(worker),
            "needs_adapter": is_foreign,
            "unconfirmed": reads_go_wrong,
            "reading": reads_go_wrong,
            "unsafe": not self.master.alive,
        }
        return causes.get(cause, False)

    def seems_foreign(self, worker):
        """A change of user moves no counter, so it shows only at the next rescan."""
        return not worker.permitted or self.machine.now - self.changed_user_at.get(worker, -inf) <= RESCAN_EVERY + 1

    def teardown(self):
        if hasattr(self, "machine"):
            self.check_that_the_view_is_that_of_a_fresh_survey()

    def check_that_the_view_is_that_of_a_fresh_survey(self):
        machine = self.machine
        machine.reload(f"{SERVERS[self.server][0]}, max_rss: 9GiB")
        machine.on_signal = lambda fake, signal: None
        self.crashes_in = inf
        for worker in self.living():
            worker.reads = 0
        machine.run(70)
        before = set(machine.living.values())
        [daemon], [survey] = machine.loop.snapshot("all").pools, machine.survey().pools
        if before != set(machine.living.values()):
            return
        assert {one.pid for one in daemon.processes if one.role == "worker"} == {one.pid for one in self.living()}
        # Without a master or without workers, only history tells what the rest are.
        if self.master.alive and self.living():
            strays = {fake.pid for fake, owner in self.owners.items() if fake.process.ppid != owner.pid}
            strays |= {fake.pid for fake in self.strays}

            def view(pool):
                members = (one for one in pool.processes if one.role != "other" and one.pid not in strays)
                return {one.pid: (one.role, one.rss, one.report, one.may_signal) for one in members}

            assert view(daemon) == view(survey)


TestLife = Life.TestCase
# Shrinking a failure takes many minutes.
TestLife.settings = settings(
    max_examples=int(os.environ.get("LIFE_EXAMPLES", 100)),
    stateful_step_count=30,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
