"""Each poor surrounding gets one clear message, and none stops enforcement."""

import fcntl
import os
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest

from harness.family import READY, Family
from harness.namespaces import need_root, new_pid_namespace, unshare
from harness.programs import need_program
from harness.sandbox import alive
from harness.watchdog import Watchdog


def assert_enforced(dog, family, told_once):
    dog.wait_log(told_once)
    family.tell(worker := family.workers()[-1], "grow(60)")
    dog.wait_log(f"worker {worker.pid} exited")
    assert family.signals() == [(worker.pid, "TERM")]
    assert dog.log.count(told_once) == 1


def after(script, *arguments):
    """A command prefix that runs `script` first."""
    return ["sh", "-c", f'{script} && exec "$@"', "sh", *arguments]


def test_a_low_descriptor_limit(sandbox):
    family = Family(sandbox, 40)
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB")}, prefix=after("ulimit -n 24"))
    dog.wait_metric("workers", 40)
    assert_enforced(dog, family, "only 24 descriptors may be open")


def test_no_pidfd(sandbox):
    family = Family(sandbox, 1)
    sandbox.write("sitecustomize.py", "import os\nos.pidfd_open = lambda pid: os.close(-1)")
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB")}, prefix=["env", f"PYTHONPATH={sandbox.folder}"])
    assert_enforced(dog, family, "no pidfd here")


@pytest.mark.parametrize(
    ("options", "told"), [("ro", "is read-only"), ("size=4k", "is full")], ids=["read-only", "full"]
)
def test_an_unfit_counter_folder(sandbox, options, told):
    family = Family(sandbox, 1)
    mount = f"mount -t tmpfs -o {options} none counters && {{ head -c 4096 /dev/zero > counters/x; true; }} 2>&-"
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB")}, prefix=[*unshare("--mount"), *after(mount)])
    assert_enforced(dog, family, told)


def test_hidepid(sandbox):
    need_root()
    setpriv = need_program("setpriv", "apt install util-linux")
    # Another user, with just enough privilege to reach an interpreter and a folder that are root's.
    nobody = [setpriv, "--reuid=65534", "--regid=65534", "--clear-groups"]
    nobody += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    family = Family(sandbox, 1, prefix=nobody)
    hidden = [*unshare("--mount"), *after("mount -t proc -o hidepid=2 proc /proc"), *nobody]
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB")}, prefix=hidden)
    assert_enforced(dog, family, "mounted with hidepid")


def test_workers_in_a_nested_pid_namespace(sandbox):
    jobs = f"{READY}; os.getpid() == 3 and reporter.end(reporter.begin())"
    family = Family(sandbox, 2, worker=jobs, prefix=new_pid_namespace())
    idle, reporting = sorted(family.first[0].children(), key=lambda worker: worker.pid)
    dog = Watchdog(sandbox, {"p": family.pool(max_jobs=1)})
    dog.wait_log(f"{reporting.pid} exited")
    dog.wait(lambda: not (sandbox.counter_dir / "3").exists(), "its counter file to be removed")
    assert family.signals() == [(3, "TERM")]
    assert alive(idle)


def test_a_proc_of_another_pid_namespace_is_refused(sandbox):
    dog = Watchdog(sandbox, {"p": {"match": {"cmdline": sandbox.token}, "max_age": "9h"}}, start=False)
    process = sandbox.start([*unshare("--pid", "--fork", "--kill-child"), *dog.command])
    assert process.wait() == 1
    assert "belongs to another PID namespace" in process.log.read_text()


def test_scrapers_that_stall(sandbox):
    family = Family(sandbox, 1)
    dog = Watchdog(sandbox, {"p": family.pool(max_rss="60MiB")})
    with ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(socket.create_connection(("127.0.0.1", dog.port))).sendall(b"GET /met")
        assert_enforced(dog, family, "dropped an HTTP client that stalled")
        assert dog.metric("recycles_total") == 1


def test_a_log_pipe_that_nobody_reads(sandbox):
    family = Family(sandbox, 1, worker=f"{READY}; reporter.end(reporter.begin())")
    chatty = {"after": ["seq", "200"]}
    dog = Watchdog(sandbox, {"p": family.pool(max_jobs=1, hooks=chatty)}, start=False)
    dog.start(stderr=subprocess.PIPE)
    with dog.process.stderr as pipe:
        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
        dog.wait_metric("log_lines_dropped", 1)
        dog.wait_metric("recycles_total", dog.metric("recycles_total") + 3)
        dog.configure({"p": family.pool(max_age="9h")})
        told = next(line for line in pipe if b"dropped" in line)
        assert b"log lines were dropped, since nothing read the log" in told
    assert (dog.stop(), os.path.getsize(dog.process.log)) == (0, 0)
