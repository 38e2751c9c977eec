"""`job()` in a program that has no handler for TERM."""

import signal
import sys

import pytest

from harness.programs import need_module, need_program
from harness.queues import GEM, wait_report
from harness.waiting import wait_for

PYTHON = """
import os, signal, threading, time, watchdog_sidecar
def work(hold="release"):
    with watchdog_sidecar.job():
        print("began", flush=True)
        while not os.path.exists(hold): time.sleep(0.01)
        with watchdog_sidecar.job(): pass
        os.write(1, b"ended\\n")
def loop(*arguments):
    while True: work(*arguments)
def in_thread(*arguments): threading.Thread(target=loop, args=arguments).start()
"""
RUBY = """
require "watchdog_sidecar"
$stdout.sync = true
def work(hold = "release")
  WatchdogSidecar.job do
    print "began\\n"
    sleep 0.01 until File.exist?(hold)
    WatchdogSidecar.job {}
    print "ended\\n"
  end
end
"""


def start(sandbox, language, script):
    if language == "ruby":
        return sandbox.start([need_program("ruby", "apt install ruby"), "-I", GEM, "-e", RUBY + script])
    if language == "gevent":
        need_module("gevent")
    patch = "import gevent.monkey; gevent.monkey.patch_all()" if language == "gevent" else ""
    return sandbox.start([sys.executable, "-c", patch + PYTHON + script])


@pytest.mark.parametrize(
    ("language", "script", "jobs"),
    [
        ("python", "loop()", 1),
        ("python", "in_thread(); in_thread('later')", 2),
        ("python", "work('.'); in_thread('later'); loop()", 2),
        ("gevent", "in_thread('later'); loop()", 2),
        ("ruby", "loop { work }", 1),
        ("ruby", "Thread.new { loop { work('later') } }; loop { work }", 2),
    ],
)
def test_term_ends_the_program_once_its_jobs_have_ended(sandbox, language, script, jobs):
    worker = start(sandbox, language, script)

    def unfinished():
        return (log := worker.log.read_text()).count("began") - log.count("ended")

    wait_report(sandbox, worker.pid, busy=jobs)
    wait_for(lambda: unfinished() == jobs)
    worker.terminate()
    wait_report(sandbox, worker.pid, draining=1, busy=jobs)
    sandbox.write("release", "")
    wait_report(sandbox, worker.pid, busy=jobs - 1)
    sandbox.write("later", "")
    assert worker.wait(8) == -signal.SIGTERM
    assert unfinished() == 0


@pytest.mark.parametrize(
    ("language", "script"),
    [
        ("python", "work('.'); time.sleep(600)"),
        ("python", "threading.Thread(target=work, args='.').start(); time.sleep(600)"),
        ("ruby", "work('.'); sleep"),
    ],
)
def test_between_jobs_term_ends_it_at_once(sandbox, language, script):
    worker = start(sandbox, language, script)
    wait_report(sandbox, worker.pid, done=2)
    worker.terminate()
    assert worker.wait(30) == -signal.SIGTERM


@pytest.mark.parametrize(
    ("language", "script"),
    [
        ("python", "signal.signal(15, lambda *_: os._exit(7)); work()"),
        ("python", "work('.'); old = signal.signal(15, lambda *_: (old(), os._exit(7))); work('.'); time.sleep(600)"),
        ("python", "import ctypes; libc = ctypes.CDLL(None); libc.signal(15, libc._exit); work()"),
        ("ruby", "trap('TERM') { exit!(7) }; work"),
    ],
    ids=["python", "set later", "set by C code", "ruby"],
)
def test_the_programs_own_handler_stays(sandbox, language, script):
    worker = start(sandbox, language, script)
    wait_for(lambda: worker.log.read_text().count("began") == script.count("work"))
    worker.terminate()
    assert worker.wait(30) == (signal.SIGTERM if "libc" in script else 7)


@pytest.mark.parametrize(
    ("language", "script"),
    [
        (
            "python",
            "with watchdog_sidecar.job():\n os.fork() or (os.kill(os.getpid(), 15), work())\n print(os.wait()[1])",
        ),
        ("ruby", "WatchdogSidecar.job { Process.wait(fork { Process.kill(15, $$); sleep }); puts $?.termsig }"),
    ],
)
def test_a_process_that_a_job_forks_does_not_wait_for_that_job(sandbox, language, script):
    worker = start(sandbox, language, script)
    assert worker.wait(30) == 0
    assert worker.log.read_text() == "15\n"
