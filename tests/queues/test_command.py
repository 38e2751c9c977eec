import json
import re
import signal
import subprocess
import sys

import pytest

from harness.waiting import wait_for
from tests.queues.store import active_job, job

FIND = ["find", "default", "--class", "Report"]
MOVE = ["move", "default", "slow", "--class", "Report"]


@pytest.fixture(autouse=True)
def _jobs(store):
    store.push("default", [job("Report", 2**63 - 1, "\x1b[2J\x9b"), job("Mail"), b"{", active_job("Report", 7)])


def test_find_lists_jobs_as_text(store):
    assert store.run(*FIND, "--limit", "1").stdout.splitlines() == [
        r'Report [9223372036854775807, "\u001b[2J\u009b"]',
        "Matched 2 of 4 jobs in default; showing the first 1.",
        "Malformed payloads, which stay where they are: 1.",
    ]


def test_find_as_json(store):
    assert json.loads(store.run(*FIND, "--args", "[7]", "--json").stdout) == {
        "scanned": 4,
        "matched": 1,
        "malformed": 1,
        "classes": {"Report": 2, "Mail": 1},
        "jobs": [{"class": "Report", "args": [7], "payload": active_job("Report", 7).decode()}],
    }


def test_json_stays_json_with_a_number_too_large_for_a_float(store):
    store.push("default", [b'{"class":"Report","args":[-1e999,"Infinity"]}'])
    assert '"args": [-1e999, "Infinity"]' in store.run(*FIND, "--args", "[-1e999]", "--json").stdout


def test_without_a_class_find_lists_every_class(store):
    store.push("default", [job("Flood")] * 1200 + [job(f"Rare{number}") for number in range(20)])
    lines = store.run("find", "default").stdout.splitlines()
    assert lines[:3] == ["1,200 Flood", "    2 Report", "    1 Mail"]
    assert lines[23] == "default holds 1,224 jobs of 23 classes."


@pytest.mark.parametrize(("queues", "reads"), [("*,!slow", False), ("!s*,*", False), ("*,!mail", True)])
def test_a_worker_that_skips_the_target_does_not_read_it(store, queues, reads):
    store.client.sadd("resque:workers", f"host:1:{queues}")
    assert ("No registered worker" not in store.run(*MOVE).stdout) is reads


def test_no_match_names_the_classes_there_are(store):
    assert "holds Report (2), Mail (1)." in store.run("find", "default", "--class", "report").stdout


def test_move_after_a_dry_run(store):
    output = store.run(*MOVE, "--dry-run").stdout
    assert "Would move 2 jobs from default to slow." in output
    assert "No registered worker reads 'slow'" in output
    store.client.sadd("resque:workers", "host:1:mail,s*")
    output = store.run(*MOVE).stdout
    assert "Moved 2 jobs from default to slow." in output
    assert "worker" not in output


def test_namespace_and_database(store):
    store.client.execute_command("SWAPDB", 0, 3)
    assert "it has none" in store.run(*MOVE).stderr
    assert "Moved 2" in store.run(*MOVE, "--redis", f"127.0.0.1:{store.port}/3").stdout
    store.push("default", [job("Report")], "shop:resque")
    assert "Moved 1" in store.run(*MOVE, "--namespace", "shop:resque:").stdout
    assert store.read("slow", "shop:resque") == [job("Report")]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["move", "default", "default", "--class", "Report"], 2, "same queue"),
        (["find", "absent", "--class", "Report"], 2, "no queue 'absent'"),
        (["find", "default", "--class", " "], 2, "class is empty"),
        (["find", "default", "--args", "[7]"], 2, "together with a class"),
        ([*FIND, "--redis", "redis+sentinel://:secret@127.0.0.1:{port}"], 2, "Redis URL must"),
        ([*FIND, "--args", "42"], 2, "JSON array"),
        ([*FIND, "--redis", "http://:secret@127.0.0.1:{port}"], 2, "Redis URL must"),
        ([*FIND, "--redis", "redis://:secret@127.0.0.1:{port}/shop"], 2, "Redis URL must"),
        ([*FIND, "--redis", "redis://:secret@127.0.0.1:{port}?colour=red"], 2, "Redis URL must"),
        ([*FIND, "--redis", "redis://nobody:secret@127.0.0.1:{port}"], 1, "Redis: invalid username"),
        (["web", "--port", "{port}"], 1, "cannot listen"),
    ],
)
def test_errors(store, words, status, message):
    done = store.run(*(word.format(port=store.port) for word in words))
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert "secret" not in done.stderr


def test_redis_is_down(store, tmp_path):
    done = store.run(*FIND, "--redis", f"unix://{tmp_path}/absent")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


def test_without_the_extra_one_line_says_what_to_install(store):
    program = "import sys; sys.modules['redis'] = None; from watchdog_sidecar.cli import main; main()"
    command = [sys.executable, "-c", program, "queue", *FIND, "--redis", store.url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "Error: this command needs redis-py: pip install 'watchdog-sidecar[redis]'\n"


def start_held_move(store, sandbox, link):
    """Start a move, and hold it after its first 4,000 jobs."""
    store.client.delete("resque:queue:default")
    store.push("default", [job("Mail" if number % 100 else "Report", number) for number in range(10_000)])
    link.hold(b"EVAL", after=2)
    mover = store.start(sandbox, *MOVE, url=link.url)
    wait_for(lambda: link.holding, "the move to get under way")
    return mover


def test_a_long_move_shows_progress(store, sandbox, link):
    mover = start_held_move(store, sandbox, link)
    with pytest.raises(subprocess.TimeoutExpired):
        mover.wait(1.1)
    link.resume()
    assert mover.wait() == 0
    assert re.search(r"Read [\d,]+ of 10,000 jobs; \d+ moved\nMoved 100 jobs", mover.log.read_text())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, None], ids=["INT", "TERM", "Redis goes"])
def test_a_move_that_is_cut_short_says_how_far_it_got(store, sandbox, link, number):
    mover = start_held_move(store, sandbox, link)
    mover.send_signal(number) if number else link.cut()
    assert mover.wait() == 1
    moved = len(store.read("slow"))
    assert moved and f"At least {moved} jobs moved from default to slow, and none is lost" in mover.log.read_text()
