import os
import subprocess
import time

import pytest

from harness.programs import need_program
from harness.queues import GEM, report_of

PRELUDE = """
require "fileutils"
require "watchdog_sidecar"
REPORTER = WatchdogSidecar.reporter
DIR = ENV["WATCHDOG_COUNTER_DIR"]
"""


def run(sandbox, script):
    """Run the script, and return the report that it left and what it printed."""
    ruby = need_program("ruby", "apt install ruby")
    process = sandbox.start([ruby, "-w", "-I", GEM, "-e", PRELUDE + script], stdout=subprocess.PIPE, text=True)
    output, _ = process.communicate()
    assert (process.returncode, process.log.read_text()) == (0, "")
    return report_of(sandbox, process.pid), output


def test_reports_the_oldest_job_in_progress(sandbox):
    before = time.monotonic() * 1000
    report, _ = run(
        sandbox,
        """
        REPORTER.announce(adapter: "rack", ready: 1)
        first, = %w[first Admin::Second third].map { |name| REPORTER.begin(name) }
        2.times { REPORTER.finish(first) }
        """,
    )
    assert before <= int(report.pop("since")) <= time.monotonic() * 1000
    assert int(report.pop("start")) > 0
    assert report == {"done": "1", "busy": "2", "job": "Admin::Second", "adapter": "rack", "ready": "1"}


@pytest.mark.parametrize(
    ("name", "field"),
    [
        (r'"a b\n=%\u00e9"', "a%20b%0A%3D%25%C3%A9"),
        (r'"\xff"', "%FF"),
        (":mail", "mail"),
        ('"x" * 999', "x" * 80),
    ],
)
def test_names_stay_one_field(sandbox, name, field):
    report, _ = run(sandbox, f"REPORTER.begin({name})")
    assert report["job"] == field


def test_a_job_returns_its_value_and_counts_when_it_raises(sandbox):
    report, output = run(sandbox, "print WatchdogSidecar.job { 7 }; WatchdogSidecar.job { raise } rescue nil")
    assert (output, report["done"], report["busy"]) == ("7", "2", "0")


def test_threads_and_traps_lose_no_count(sandbox):
    report, output = run(
        sandbox,
        """
        trapped = 0
        trap("USR1") { WatchdogSidecar.job { trapped += 1 }; REPORTER.announce(draining: 1) }
        threads = Array.new(4) { Thread.new { 2000.times { WatchdogSidecar.job("a") { Thread.pass } } } }
        200.times { Process.kill("USR1", Process.pid); WatchdogSidecar.job {} }
        threads.each(&:join)
        print 8200 + trapped
        """,
    )
    assert (report["done"], report["busy"], report["draining"]) == (output, "0", "1")


def test_a_fork_starts_its_own_report_and_leaves_its_parents(sandbox):
    report, child = run(
        sandbox,
        """
        REPORTER.announce(adapter: "rack")
        token = REPORTER.begin("parent")
        print Process.wait(fork { REPORTER.finish(token); 3.times { WatchdogSidecar.job {} } })
        """,
    )
    assert (report["done"], report["job"]) == ("0", "parent")
    assert report_of(sandbox, child).keys() == {"done", "busy", "start"}
    assert report_of(sandbox, child)["done"] == "3"


def test_a_removed_folder_is_made_again_for_every_user(sandbox):
    report, _ = run(sandbox, "WatchdogSidecar.job {}; FileUtils.rm_r(DIR); sleep 1.1; WatchdogSidecar.job {}")
    assert report["done"] == "2"
    assert sandbox.counter_dir.stat().st_mode & 0o7777 == 0o1777


def test_a_link_in_its_place_is_not_followed(sandbox):
    target = sandbox.write("target", "precious")
    report, _ = run(sandbox, 'File.symlink("../target", "#{DIR}/#{Process.pid}"); WatchdogSidecar.job {}')
    assert (report["done"], target.read_text()) == ("1", "precious")


@pytest.mark.parametrize(
    "trouble",
    [
        'ENV["WATCHDOG_COUNTER_DIR"] = "/dev/null/counters"',
        'trap("XFSZ", "IGNORE"); Process.setrlimit(:FSIZE, 0)',
        "File.chmod(0o555, DIR)" + ("; Process.euid = 65534" if os.geteuid() == 0 else ""),
    ],
    ids=["missing", "full", "read-only"],
)
def test_trouble_with_the_folder_fails_no_job(sandbox, trouble):
    report, output = run(sandbox, f"{trouble}; REPORTER.announce(ready: 1); print WatchdogSidecar.job {{ 7 }}")
    assert (report, output) == ({}, "7")


def test_a_report_never_lands_in_a_descriptor_that_the_app_has_reused(sandbox):
    script = """
    files = WatchdogSidecar.job do
      ours = ObjectSpace.each_object(File).find { |file| !file.closed? && file.path.start_with?(DIR) }
      IO.for_fd(ours.fileno).close
      Array.new(9) { File.open("data", "a+") }
    end
    GC.start
    files.each { |file| file << "x" }.each(&:close)
    """
    report, _ = run(sandbox, script)
    assert (report["done"], (sandbox.folder / "data").read_text()) == ("1", "x" * 9)
