import os
import subprocess
import sys
import tempfile
import time

import pytest

from harness.namespaces import need_root
from harness.queues import report_of
from harness.sandbox import Sandbox

PRELUDE = """
import os, resource, shutil, signal, sys, threading, time
from watchdog_sidecar import job
from watchdog_sidecar.adapters.reporter import reporter
DIR = os.environ["WATCHDOG_COUNTER_DIR"]
"""


def run(sandbox, script):
    """Run the script, and return the report that it left and what it printed."""
    process = sandbox.start([sys.executable, "-c", PRELUDE + script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = process.communicate()[0].decode().strip()
    assert process.returncode == 0, output
    return report_of(sandbox, process.pid), output


def test_reports_the_oldest_job_in_progress(sandbox):
    before = time.monotonic() * 1000
    report, busy = run(
        sandbox,
        """
reporter.announce(adapter="rq", ready=0, draining=1)
first, *_ = map(reporter.begin, ["first", "shop.second", "third"])
reporter.announce(ready=1, draining="")
reporter.end(first), reporter.end(first), reporter.end(None)
print(reporter.busy)
""",
    )
    assert before - 1 <= int(report.pop("since")) <= time.monotonic() * 1000
    assert int(report.pop("start")) > 0
    assert (report, busy) == ({"done": "1", "busy": "2", "job": "shop.second", "adapter": "rq", "ready": "1"}, "2")


@pytest.mark.parametrize(
    ("name", "field"),
    [("a b\n=%é,", "a%20b%0A%3D%25%C3%A9%2C"), ("\udcff", "%3F"), (7, "7"), ("x" * 999, "x" * 80), ("", None)],
)
def test_names_stay_one_field(sandbox, name, field):
    report, _ = run(sandbox, f"reporter.begin({name!a})")
    assert report.get("job") == field


def test_a_job_that_raises_counts_and_still_raises(sandbox):
    report, output = run(sandbox, "try:\n with job(): 1 / 0\nexcept ZeroDivisionError: print('raised')")
    assert (output, report["done"], report["busy"]) == ("raised", "1", "0")


def test_threads_and_signal_handlers_lose_no_count(sandbox):
    report, handled = run(
        sandbox,
        """
handled = []
def handle(*_):
    with job("handler"):
        handled.append(1)
    reporter.announce(draining=1)
def work(name):
    for _ in range(3000):
        with job(name):
            handled.append(bytes(1) * 2000)
sys.setswitchinterval(1e-5)
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
threads = [threading.Thread(target=work, args=(str(n),)) for n in range(4)]
[thread.start() for thread in threads], work("main"), [thread.join() for thread in threads]
signal.setitimer(signal.ITIMER_REAL, 0)
print(len(handled))
""",
    )
    assert (report["done"], report["busy"], report["draining"]) == (handled, "0", "1")


def test_a_report_made_in_the_middle_of_a_write_is_not_overwritten(sandbox):
    report, _ = run(
        sandbox,
        """
def interrupted(*arguments, pwrite=os.pwrite):
    os.pwrite = pwrite
    with job():
        reporter.announce(draining=1)
    pwrite(*arguments)
os.pwrite = interrupted
reporter.begin("outer")
""",
    )
    assert (report["done"], report["busy"], report["draining"]) == ("1", "1", "1")


def test_a_fork_starts_its_own_report_and_leaves_its_parents(sandbox):
    report, child = run(
        sandbox,
        """
reporter.announce(adapter="rq")
token = reporter.begin("parent")
if not os.fork():
    reporter.end(token)
    for _ in range(3):
        with job(): pass
    os._exit(0)
print(os.wait()[0])
""",
    )
    assert (report["done"], report["job"]) == ("0", "parent")
    assert report_of(sandbox, child).keys() == {"done", "busy", "start", "asks"}
    assert report_of(sandbox, child)["done"] == "3"


def test_a_removed_folder_is_made_again_for_every_user(sandbox):
    report, _ = run(sandbox, "os.umask(0o77)\nwith job(): shutil.rmtree(DIR); time.sleep(1.1)")
    assert report["done"] == "1"
    assert sandbox.counter_dir.stat().st_mode & 0o7777 == 0o1777
    assert [path.stat().st_mode & 0o777 for path in sandbox.counter_dir.iterdir()] == [0o644, 0o644]


@pytest.mark.parametrize("same_second", [True, False])
def test_a_report_never_lands_in_a_descriptor_that_the_app_has_reused(sandbox, same_second):
    script = f"""
with job():
    os.closerange(3, 256)
    files = [open("data", "a+") for _ in range(9)]
    reporter._check_at *= {same_second}
for file in files:
    file.write("x"), file.close()
"""
    report, _ = run(sandbox, script)
    assert (report["done"], (sandbox.folder / "data").read_text()) == ("1", "x" * 9)


def test_threads_and_tasks_can_share_one_job_object(sandbox):
    script = """
import asyncio, contextlib
shared = job("x")
def work():
    for _ in range(200):
        with shared: time.sleep(0)
threads = [threading.Thread(target=work) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
with shared, contextlib.ExitStack() as stack:
    stack.enter_context(shared)
async def task(turns):
    with shared:
        mine = list(reporter._running)[-1]
        for _ in range(turns): await asyncio.sleep(0)
    assert mine not in reporter._running
async def main(): await asyncio.gather(task(4), task(2), task(6))
asyncio.run(main())
"""
    report, _ = run(sandbox, script)
    assert (report["done"], report["busy"]) == ("805", "0")


def test_a_link_in_its_place_is_not_followed(sandbox):
    target = sandbox.write("target", "precious")
    report, _ = run(sandbox, "os.symlink('../target', f'{DIR}/{os.getpid()}')\nwith job(): pass")
    assert (report["done"], target.read_text()) == ("1", "precious")


@pytest.mark.parametrize(
    "trouble",
    [
        "os.environ['WATCHDOG_COUNTER_DIR'] = '/dev/null/counters'",
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))",
        "os.chmod(DIR, 0o555)" + ("; os.seteuid(65534)" if os.geteuid() == 0 else ""),
        "resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))",
    ],
    ids=["missing", "full", "read-only", "no descriptors"],
)
def test_trouble_with_the_folder_fails_no_job(sandbox, trouble):
    report, output = run(sandbox, f"{trouble}\nreporter.announce(ready=1)\nwith job('a'): print(reporter.busy)")
    assert (report, output) == ({}, "1")


def test_importing_it_loads_only_the_standard_library(sandbox):
    _, output = run(sandbox, "print({'click', 'json', 'prometheus_client', 'psutil', 'yaml'} & set(sys.modules))")
    assert output == "set()"


@pytest.fixture
def in_memory():
    if sys.platform != "linux":
        pytest.skip("needs /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, Sandbox(folder) as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    "trouble", ["pass", "shutil.rmtree(DIR)", "os.closerange(3, 256)", "open(f'{DIR}/{os.getpid()}', 'w').close()"]
)
def test_a_mapped_file_stays_exact(in_memory, trouble):
    script = f"""
def work():
    for number in range(2000):
        with job("x" * (number % 50)): pass
work()
print(len(reporter._file.memory) > 0)
{trouble}
time.sleep(1.1)
work()
"""
    report, is_mapped = run(in_memory, script)
    assert (is_mapped, report["done"], report["busy"]) == ("True", "4000", "0")


def test_a_tmpfs_that_fills_up_fails_no_job(sandbox):
    need_root()
    script = """
def work():
    for _ in range(2000):
        with job("a"): pass
work()
os.system(f"cat /dev/zero > {DIR}/filler 2>/dev/null")
work()
if not os.fork():
    work(), os._exit(0)
print(os.wait()[1], open(f"{DIR}/{os.getpid()}").read().split()[0])
"""
    mount = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64k none "$WATCHDOG_COUNTER_DIR" && exec "$@"']
    command = [*mount, "sh", sys.executable, "-c", PRELUDE + script]
    assert subprocess.check_output(command, env=sandbox.env, text=True) == "0 4000\n"


BURSTS = """
import asyncio
from watchdog_sidecar.adapters import asgi, bursts, drain
bursts._BUSY_RATE = 0  # whatever the speed of this machine
def line(): return open(f"{DIR}/{os.getpid()}").readline()
async def app(scope, receive, send):
    if scope["path"] == "/blocks": print("job=GET%20/blocks" in line())
    if scope["path"] == "/waits": await asyncio.sleep(600)
async def main():
    counting = asgi.counted(app, drain.Drain("test"), asyncio.get_running_loop())
    def request(path): return counting({"type": "http", "method": "GET", "path": path, "headers": []}, None, None)
    for _ in range(1000): await request("/")
    print(reporter._writes < 200)
    await request("/blocks")
    bursts._BUSY_RATE = float("inf")
    waiting = asyncio.create_task(request("/waits"))
    while "waits" not in line() or not line().startswith("1001 busy=1"): await asyncio.sleep(0.01)
    waiting.cancel()
asyncio.run(main())
"""


def test_a_burst_of_requests_takes_few_writes_hides_none_and_is_counted_exactly(sandbox):
    report, output = run(sandbox, BURSTS)
    assert (output.split(), report["done"], report["busy"]) == (["True", "True"], "1002", "0")
