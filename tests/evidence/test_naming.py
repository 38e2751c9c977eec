"""Who is named, and above all who is not."""

import random
import sys
from pathlib import Path

import pytest

from harness.leak_runs import TaskShop, WebShop, first_suspects
from harness.queues import report_of
from watchdog_sidecar.adapters.leak_samples import MAX_NAMES, SamplesByName
from watchdog_sidecar.messages.readings import Report
from watchdog_sidecar.messages.suspects import show_suspects, suspects_in

MIB = 2**20
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and glibc")

# A clock that gives each job 0.1 s makes the number of samples the same on any machine.
LOOP = """
import itertools, mmap, random
from harness.shop import KIB, buffers, cycles, objects
from watchdog_sidecar.adapters import leak_sampler, reporter as module
from watchdog_sidecar.adapters.reporter import reporter
clock = 10**12
module.monotonic_ns = leak_sampler.monotonic_ns = lambda: clock
leak_sampler.thread_time_ns = itertools.count(0, 100_000).__next__
random.seed(1)
held, last = [], [None]
def leak(size=256): held.append(buffers(size * KIB))
def leak_a_mapping(): held.append(mmap.mmap(-1, 2**17, mmap.MAP_PRIVATE)), held[-1].write(b'x' * 2**17)
def run(count=600, between=lambda: None, rename=lambda name: None, rare=None, **jobs):
    global clock
    jobs = {"a": lambda: objects(9 * KIB), "b": dict, "c": dict} | jobs
    for name in random.choices(list(jobs), [0.015 if name == rare else 1 for name in jobs], k=count):
        token = reporter.begin(name)
        jobs[name]()
        if rename(name): reporter.rename(token, rename(name))
        reporter.end(token)
        between()
        clock += 10**8
"""


def suspects(kept):
    return list(suspects_in(Report(0, kept=kept)))


def named(sandbox, script):
    path = {"PYTHONPATH": str(Path(__file__).parents[2])}
    process = sandbox.start([sys.executable, "-c", LOOP + script], env=path)
    assert process.wait() == 0, process.log.read_text()
    return suspects(report_of(sandbox, process.pid).get("kept", ""))


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("run(x=leak, churn=lambda: buffers(8000 * KIB))", ["x"]),
        ("run(x=lambda: held.append(objects(200 * KIB)), churn=lambda: objects(2000 * KIB))", ["x"]),
        ("run(x=lambda: held.append(['s' * random.randint(400, 450) for _ in range(1000)]))", ["x"]),
        ("run(x=leak, churn=lambda: cycles(2000 * KIB))", ["x"]),
        ("run(3000, x=lambda: (cycles(60 * KIB), held.append(b'x' * 20000)), y=lambda: cycles(30 * KIB))", ["x"]),
        ("run(x=lambda: leak(512), y=leak)", ["x", "y"]),
        ("run(20000, x=lambda: random.random() < 0.3 and leak(64), a=dict)", ["x"]),
        ("run(3000, x=lambda: leak(2000), rare='x')", ["x"]),
        ("run(40, x=lambda: leak(8000))", ["x"]),
        ("run(x=leak, rename=str.upper)", ["X"]),
        ("run(3000); run(x=leak)", ["x"]),
        ("run(x=leak, y=lambda: last[0] or last.__setitem__(0, buffers(20000 * KIB)))", ["x"]),
        ("run(2000, x=leak, rename=lambda name: name if name == 'x' else str(random.random()))", ["x"]),
        ("run(x=lambda: leak(1024), y=lambda: leak(64))", ["x"]),
    ],
    ids=[
        "buffers that fill another's holes",
        "objects that fill another's holes",
        "long strings",
        "beside cycles",
        "smaller than its own garbage",
        "two leaks",
        "three calls in ten",
        "a rare job",
        "few jobs",
        "the name given at the end",
        "after a quiet time",
        "beside a large import",
        "among countless names",
        "a minor leak is left out",
    ],
)
def test_a_leak_is_named(sandbox, script, names):
    assert [suspect.name for suspect in named(sandbox, script)] == names


@pytest.mark.parametrize(
    "script",
    [
        "run(x=lambda: buffers(random.randint(1, 30000) * KIB))",
        "run(x=lambda: cycles(2000 * KIB))",
        "run(6000, x=lambda: cycles(30 * KIB), between=lambda: last.append(b'x' * 9000))",
        "run(x=lambda: last.__setitem__(0, buffers(random.randint(1, 30000) * KIB)))",
        "run(x=lambda: leak(4000), between=lambda: (held.clear(), last.append(b'x' * 50000)))",
        "run(x=lambda: leak(2000), y=held.clear, between=lambda: last.append(b'x' * 50000))",
        "run(**dict.fromkeys('abc', lambda: leak(64)))",
        "run(between=lambda: leak(64), rename=lambda name: 'only')",
        "run(x=lambda: leak(64), between=leak_a_mapping)",
        "run(40000, between=lambda: last.append(b'x' * 300), rename=lambda name: 'only', a=dict)",
        "run(x=leak); held.clear(); run(50)",
        "run(9000, x=lambda: len(held) < 30 and leak(64), between=lambda: last.append(b'x' * 9000), a=dict)",
        "reporter.begin('long'); run(x=leak)",
    ],
    ids=[
        "churn",
        "cycles",
        "small cycles beside growth between jobs",
        "keeps its last result",
        "a reply freed after its job",
        "freed by another job",
        "a middleware",
        "between jobs",
        "most growth is elsewhere",
        "slowly between jobs",
        "given back",
        "a cache that filled early",
        "never alone",
    ],
)
def test_nobody_is_named(sandbox, script):
    assert named(sandbox, script) == []


def test_the_figures_are_about_right(sandbox):
    (suspect,) = named(sandbox, "run(400, **dict.fromkeys('abc', leak), rename=lambda name: 'x')")
    assert 380 <= suspect.jobs <= 400 and suspect.kept == pytest.approx(100 * MIB, rel=0.1)


def test_a_steady_worker_is_left_alone_and_a_growing_one_gives_a_hundredth_of_its_time(sandbox):
    script = """
readings, read = [], leak_sampler.Heap.read
leak_sampler.Heap.read = lambda: readings.append(leak_sampler.thread_time_ns()) or read()
run(a=dict)
assert not readings
leak_sampler.thread_time_ns = itertools.count(0, 10**6).__next__
run(x=leak)
spent = leak_sampler.thread_time_ns() / (600 * 10**8)
assert 0.005 < spent < 0.02, spent
run(1300)
readings.clear()
run()
assert not readings
"""
    assert [suspect.name for suspect in named(sandbox, script)] == ["x"]


def test_a_heap_that_is_slow_to_read_is_left_alone(sandbox):
    script = """
leak_sampler.thread_time_ns = itertools.count(0, 60 * 10**6).__next__
run(3000, x=lambda: held.append(b'x' * 30000))
leak_sampler.Heap.read = None
run(3000, x=lambda: held.append(b'x' * 30000))
"""
    assert named(sandbox, script) == []


@pytest.mark.parametrize(
    ("setting", "generations"),
    [
        ("gc.collect(1)", {0}),
        ("gc.collect(1); gc.disable()", set()),
        ("gc.collect(1); gc.set_threshold(50_000, 500, 1000)", set()),
        ("gc.collect(); reporter._reset()  # as after a fork", set()),
    ],
)
def test_only_a_small_youngest_generation_is_ever_collected(sandbox, setting, generations):
    script = f"""
import gc
{setting}
collections = []
gc.collect = collections.append
run(20000, x=lambda: held.append(b'x' * 5000), a=dict)
assert len(collections) < 1500 and set(collections) == {generations}, collections
"""
    assert [suspect.name for suspect in named(sandbox, script)] == ["x"]


def test_the_longest_names_leave_the_report_within_its_limit(sandbox):
    found = named(sandbox, "run(x=leak, y=leak, z=leak, d=dict, rename=lambda name: name + '😀' * 99)")
    (path,) = sandbox.counter_dir.glob("[0-9]*")
    assert found[0].name[1:] == "😀" * 79 and path.stat().st_size < 2048


def test_one_sample_that_stands_for_many_jobs_does_not_void_the_others():
    by_name = SamplesByName()
    for jobs, kib in [*((1, 128 * (1 + n % 3)) for n in range(12)), (150, 200)]:
        by_name["x"].jobs += jobs
        by_name["x"].add(kib * 1024, kib * 1024)
    assert [name for name, *_ in by_name.suspects(35 * MIB, 35 * MIB, 35 * MIB)] == ["x"]


def test_noise_alone_names_nobody_and_names_are_bounded():
    chance = random.Random(1)
    for _ in range(20):
        by_name = SamplesByName()
        for _ in range(2000):
            samples = by_name[str(chance.randrange(10) or chance.random())]
            samples.jobs += 1
            samples.add(noise := round(chance.gauss(0, MIB)), noise)
        assert by_name.suspects(50 * MIB, 50 * MIB, 50 * MIB) == []
    for name in range(10 * MAX_NAMES):
        by_name[str(name)].jobs += 1
    assert len(by_name) <= MAX_NAMES


@pytest.mark.parametrize(
    ("kept", "note"),
    [
        ("", ""),
        (
            "A::B:5242880:1,GET%20/a%2Cb:9437184:1200",
            "; suspects: GET /a,b kept 9 MiB in 1,200 jobs, A::B kept 5 MiB in 1 job",
        ),
        ("x,:1:1,a:-1:2", ""),
        (f"a:{'9' * 400}:1,b:²:1,c:1024:2", "; suspect: c kept 1 KiB in 2 jobs"),
    ],
)
def test_the_note_in_the_log(kept, note):
    assert (f"; {show_suspects(suspects(kept))}" if suspects(kept) else "") == note


@pytest.mark.parametrize(("shop", "leak", "churn"), [(WebShop, "objects", "objects"), (TaskShop, "buffers", "buffers")])
def test_a_real_recycle_names_the_leak(sandbox, shop, leak, churn):
    assert first_suspects(sandbox, shop, leak, churn, runs=1) == [shop.culprit]
