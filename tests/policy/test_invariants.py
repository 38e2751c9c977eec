"""Whatever happens on the machine, and in whatever order, the policy keeps its promises."""

from math import inf

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.readings import Report

MAX_DEFER, AGE = 10, 90
limits = st.fixed_dictionaries(
    {"rss": st.sampled_from([100, 200]), "jobs": st.sampled_from([10, 1000]), "unavailable": st.integers(1, 2)}
)
index = st.integers(0, 50)
delays = st.sampled_from([0.1, 3, 25, inf])


def pool(rss, jobs, unavailable):
    return (
        f"match: {{cmdline: app}}, max_rss: {rss}MiB, hard_rss: 900MiB, max_jobs: {jobs}, max_age: {AGE}s..{AGE}s, "
        f"max_unavailable: {unavailable}, stop: [TERM, idle 20s, 5s, KILL]"
    )


class Life(RuleBasedStateMachine):
    @initialize(limits=limits, count=st.integers(1, 5))
    def boot(self, limits, count):
        self.limits, self.machine = limits, Machine(pool(**limits))
        self.machine.on_signal = self.check_signal
        wrapper = self.machine.spawn("sh -c app", age=500, rss=999 * MIB)
        self.master = self.machine.spawn("app", parent=wrapper, age=499, rss=999 * MIB)
        self.workers, self.owners, self.free_pids = [], {}, []
        self.respawn_in, self.boots_in = 0.1, 0.1
        self.owed = 0  # recycled workers that no new one has replaced
        self.last_stop_at = -inf
        for _ in range(count):
            self.start_worker()
        self.machine.run(1)

    def living(self):
        return [worker for worker in self.workers if worker.alive]

    def pick(self, number):
        return self.living()[number % len(self.living())]

    def start_worker(self, pid=None):
        machine = self.machine
        if not self.master.alive:
            return
        worker = machine.fork(self.master, pid=pid, report=Report(0, ready=False))
        worker.on_exit = lambda: self.worker_exited(worker)
        self.workers.append(worker)
        self.owed = max(self.owed - 1, 0)
        machine.after(self.boots_in, lambda: machine.report(worker, ready=True))

    def worker_exited(self, worker):
        self.free_pids.append(worker.pid)
        self.machine.after(self.respawn_in, self.start_worker)

    def broken(self, worker):
        rss = (worker.rss or 0) / MIB
        rules = {
            "hard": rss > 900,
            "runaway": rss >= 2 * self.limits["rss"],
            "rss": rss > self.limits["rss"],
            "jobs": worker.report.jobs >= self.limits["jobs"],
            "age": self.machine.now - worker.process.started >= AGE,
        }
        return {name for name, holds in rules.items() if holds}

    def check_signal(self, fake, signal):
        if fake in self.owners:
            assert (signal, self.owners[fake].signals[-1:]) == ("KILL", ["KILL"]), "a child goes with its worker only"
            return
        assert fake in self.workers, "no signal to a non-worker, or to the next owner of a pid"
        if fake.signals:
            assert signal == "KILL", "each step is taken once"
            return
        broken, now = self.broken(fake), self.machine.now
        assert broken, "no signal without a broken rule"
        assert (signal == "KILL") == ("hard" in broken)
        others = [worker for worker in self.living() if worker is not fake]
        ready = [w for w in others if not w.signals and (w.report.ready or w.report.jobs)]
        stopping = [worker for worker in others if worker.signals]
        if "hard" not in broken and max(len(stopping), self.owed) >= self.limits["unavailable"] + self.is_new(fake):
            assert "rss" in broken, "age and job recycles wait for their turn"
            assert now - self.last_stop_at >= MAX_DEFER - 0.01, "out of turn, one goes per max_defer"
            assert ready or "runaway" in broken or not fake.report.ready, "the last ready one stays"
        self.owed += not self.is_new(fake)
        self.last_stop_at = now

    def is_new(self, worker):
        """One that is stopped before it is ready takes no more capacity away."""
        return not (worker.report.ready or worker.report.jobs)

    @rule(seconds=st.sampled_from([0.01, 0.3, 2, 11, 45]))
    def time_passes(self, seconds):
        self.machine.run(seconds)

    @rule(respawn_in=delays, boots_in=delays)
    def replacements_change_pace(self, respawn_in, boots_in):
        self.respawn_in, self.boots_in = respawn_in, boots_in

    @rule(limits=limits)
    def reload(self, limits):
        self.limits = limits
        self.machine.reload(pool(**limits))

    @precondition(lambda self: len(self.living()) < 6)
    @rule(reuse=st.booleans())
    def master_forks(self, reuse):
        self.machine.run(0.02)
        self.start_worker(self.free_pids.pop() if reuse and self.free_pids else None)

    @precondition(lambda self: self.free_pids)
    @rule()
    def bystander_takes_a_pid(self):
        self.machine.spawn("vim", pid=self.free_pids.pop(), rss=999 * MIB)

    @precondition(living)
    @rule(number=index, megabytes=st.sampled_from([None, 10, 150, 250, 450, 950]))
    def memory_changes(self, number, megabytes):
        self.pick(number).rss = megabytes and megabytes * MIB

    @precondition(living)
    @rule(number=index, jobs=st.sampled_from([0, 1, 20]), busy=st.integers(0, 1), drains_in=delays)
    def worker_works(self, number, jobs, busy, drains_in):
        worker = self.pick(number)
        worker.drains_in = drains_in
        self.machine.report(worker, jobs=worker.report.jobs + jobs, busy=busy)

    @precondition(living)
    @rule(number=index)
    def worker_forks(self, number):
        self.owners[self.machine.fork(self.pick(number), rss=999 * MIB)] = self.pick(number)
        self.machine.run(0.1)

    @precondition(living)
    @rule(number=index, reused=st.booleans())
    def worker_exits(self, number, reused):
        self.machine.exit(self.pick(number))
        if reused:
            self.bystander_takes_a_pid()

    def teardown(self):
        if not hasattr(self, "machine"):
            return
        offenders = [worker for worker in self.living() if self.broken(worker)]
        for _ in range(120):
            left = [worker for worker in offenders if worker.alive and not worker.signals]
            if self.machine.run(10).holds() or not left:
                return
        raise AssertionError("every offender is in the end stopped, or reported as held")


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=150, stateful_step_count=30, suppress_health_check=list(HealthCheck))
