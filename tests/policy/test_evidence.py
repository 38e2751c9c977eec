"""When adapters are asked, how long a stop waits for them, and what is said. The adapters here are simulated."""

import json
from pathlib import Path

import pytest

from harness.scene import Shown
from harness.simulation import MIB, Machine

ASKS = {50: "trim", 51: "why", 52: "holders", 53: "dump"}
FRESH = {"heap": 20 * MIB, "objects": 10 * MIB, "buffers": 8 * MIB}


class Asked(Machine):
    """`answers` holds what each question is answered with. One that it lacks gets no answer."""

    def __init__(self, rules="max_rss: 200MiB", workers=2, **answers):
        super().__init__(f"match: {{cmdline: app}}, {rules}")
        self.answers, self.questions = answers, []
        self.master, self.first = self.server(workers, rss=20 * MIB, fresh={"rss": 20 * MIB})
        self._serve()
        self.run(2)

    def _serve(self):
        for worker in self.children(self.master):
            if not worker.report.asks:
                self.report(worker, asks=",".join(f"{name}:{number}" for number, name in ASKS.items()))
            while worker.asked:
                self.questions.append(question := ASKS[worker.asked.pop(0)])
                if (answer := self.answers.get(question)) is not None:
                    self._answer(worker, question, answer(worker) if callable(answer) else answer)
        self.after(0.02, self._serve)

    def _answer(self, worker, question, answer):
        worker.rss -= answer.get("freed", 0)
        with Path(self.counter_dir, f".answers-{worker.pid}").open("a") as file:
            print(json.dumps({"to": question, **answer}), file=file)

    def grow(self, to, seconds=3):
        (worker := self.children(self.master)[0]).rss = to * MIB
        began = self.now
        self.run(seconds)
        return worker.signalled_at[0] - began if worker.signals else None


def grown(holder_size):
    memory = {"heap": 220 * MIB, "objects": 200 * MIB, "buffers": 18 * MIB}
    holders = [{"name": "shop.TRAIL", "size": holder_size * MIB, "entries": 48_000}]
    return {"memory": memory, "fresh": FRESH, "walk": "whole", "holders": holders}


def test_a_trim_that_lasts_spares_the_recycle_each_time():
    machine = Asked(trim={"freed": 150 * MIB, "seconds": 0.02})
    assert [machine.grow(220) for _ in range(5)] == [None] * 5
    assert machine.questions == ["trim"] * 5 and machine.holds() == set()


@pytest.mark.parametrize("trim", [{"freed": 15 * MIB}, {"freed": 150 * MIB, "seconds": 0.5}], ids=["little", "brief"])
def test_a_trim_that_frees_little_or_does_not_last_gives_way_to_a_recycle(trim):
    machine = Asked(trim=trim)
    assert machine.grow(210) is None
    assert machine.grow(210, seconds=5) and machine.questions.count("trim") == 1


def test_a_worker_that_does_not_answer_is_recycled_all_the_same():
    machine = Asked("max_rss: 200MiB, explain: false")
    assert machine.grow(220) < 1.6  # of which up to a second passes before it is looked at
    assert machine.questions == ["trim"]


@pytest.mark.parametrize("rules", ["hard_rss: 200MiB", "max_rss: 200MiB, mode: observe", "max_age: 101s"])
def test_no_question_for_a_hard_limit_an_observed_pool_or_another_rule(rules):
    machine = Asked(rules)
    machine.grow(220)
    assert machine.questions == []


def test_a_heap_is_walked_rarely_and_later_verdicts_refer_to_it():
    machine = Asked(trim={}, holders=grown(190), why=grown(0) | {"walk": "", "holders": []})
    machine.grow(220), machine.grow(220)
    assert machine.questions == ["trim", "holders", "trim", "why"]
    assert machine.said("verdict: a leak: shop.TRAIL holds 190 MiB in 48,000 entries")
    assert machine.said(f"verdict: probably as in worker {machine.first[0].pid}, a leak: shop.TRAIL")


def test_no_walk_where_it_could_break_a_hard_limit():
    machine = Asked("max_rss: 200MiB, hard_rss: 220MiB", trim={}, why=grown(0) | {"walk": "", "holders": []})
    machine.leak(machine.first[0], 20 * MIB)
    machine.run(12)
    assert machine.questions == ["trim", "why"]


@pytest.mark.parametrize(("in_a_new_worker", "is_a_leak"), [(1, True), (100, False)])
def test_a_holder_that_may_be_a_table_is_compared_with_a_new_workers(in_a_new_worker, is_a_leak):
    large_at_start = {"fresh": FRESH | {"heap": 130 * MIB, "objects": 110 * MIB}}
    machine = Asked(
        trim={}, holders=lambda one: grown(100 if one in machine.first else in_a_new_worker) | large_at_start
    )
    machine.grow(220, seconds=15)
    [verdict] = machine.said("verdict on worker")
    assert ("a leak: shop.TRAIL" in verdict) == is_a_leak
    assert verdict.endswith(Shown(machine).json()["recycles"][0]["verdict"]["words"])


@pytest.mark.parametrize(
    "junk", [b"\xff{", b"[" * 100_000, b'{"to": "why", "memory": 7, "stacks": [[1]]}', b"x" * 2**21]
)
def test_an_odd_answer_is_no_answer(junk):
    machine = Asked("max_rss: 200MiB, trim: false, hard_rss: 230MiB")
    machine.after(1.1, lambda: Path(machine.counter_dir, f".answers-{machine.first[0].pid}").write_bytes(junk + b"\n"))
    assert machine.grow(220)


def test_a_worker_whose_other_jobs_go_on_is_never_dumped():
    machine = Asked("max_job_time: 5s", workers=3)
    worker, began = machine.first[0], machine.now

    def serve():
        machine.report(worker, busy=2, since=began, jobs=worker.report.jobs + 1)
        machine.after(0.05, serve)

    serve()
    assert machine.run(8).signalled == [worker] and machine.questions == ["why"]


def test_a_job_limit_waits_only_briefly_for_the_hook():
    machine = Asked("max_job_time: 5s, explain: false, hooks: {before: {run: [dump], timeout: 5m, veto: true}}")
    machine.report(machine.first[0], busy=1, since=machine.now)
    assert machine.run(8).hooks and not machine.signalled
    assert machine.run(4).signalled


def run_job(machine, name, seconds):
    worker = machine.first[0]
    machine.report(worker, busy=1, since=machine.now, job=name)
    attention = [matter["message"] for matter in Shown(machine).run(seconds).json()["attention"]]
    machine.report(worker, busy=0, jobs=worker.report.jobs + 1)
    machine.run(2)
    return attention


def test_a_job_that_is_far_older_than_usual_needs_attention_with_no_rule_for_it():
    machine = Asked()
    assert run_job(machine, "Export", 40) == []  # nothing is usual yet
    machine.report(machine.first[1], jobs=5000)
    assert run_job(machine, "Export", 60) == []
    [message] = run_job(machine, "GET /`pay`", 15)
    assert "has been in GET /'pay' for 15s" in message and f"`watchdog why {machine.first[0].pid}`" in message


@pytest.mark.parametrize(
    ("name", "is_ended"),
    [
        ("GET /orders/<int:pk>/pdf", True),
        ("GET /orders/{order}/pdf", True),
        ("GET /orders/:id/*", False),
        ("GET /exports/<kind>", False),
        ("GET /exports/*", False),
        ("GET /other/<kind>", True),
    ],
)
def test_limits_that_were_written_for_paths_still_find_their_routes(name, is_ended):
    limits = "{'GET /orders/:id/pdf': {max_job_time: 2s}, 'GET /exports/csv': {max_job_time: 1h}}"
    machine = Asked(f"max_job_time: {'5s' if 'orders' not in name else '1h'}, explain: false, jobs: {limits}")
    run_job(machine, name, 10)
    assert bool(machine.signalled) == is_ended


@pytest.mark.parametrize("jobs_meanwhile", [0, 1])
def test_growth_between_two_looks_is_laid_on_a_job_only_if_one_ran(jobs_meanwhile):
    machine = Machine("runtime: gunicorn, max_rss: 200MiB")
    master = machine.spawn("gunicorn: master [app]", age=100)
    workers = [machine.spawn("gunicorn: worker [app]", parent=master, age=50, rss=50 * MIB) for _ in range(2)]
    for worker in workers:
        machine.report(worker, jobs=1, busy=0, ready=True, adapter="gunicorn")
    machine.run(15)
    workers[0].rss = 250 * MIB
    machine.report(workers[0], jobs=1 + jobs_meanwhile)
    assert machine.run(5).signalled == workers[:1]
    assert len(machine.said("verdict: one large job")) == jobs_meanwhile
