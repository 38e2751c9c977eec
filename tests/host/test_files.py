"""Counter files and pidfiles."""

import os
import time
from dataclasses import replace
from zlib import crc32

import pytest

from harness.fake_proc import FIRST_PID as PID
from watchdog_sidecar.host.counters import Counters
from watchdog_sidecar.host.pidfiles import Pidfiles
from watchdog_sidecar.messages.readings import Report


@pytest.fixture
def worker(proc):
    return proc.add(PID, age=10)


@pytest.fixture
def path(tmp_path):
    return tmp_path / str(PID)


class Reader:
    def __init__(self, folder):
        self.complaints = []
        self.counters = Counters(str(folder), lambda pid: 0, lambda _, message: not self.complaints.append(message))

    def __call__(self, process):
        readings = []
        self.counters.refresh()
        self.counters.read(process, readings)
        return [report for _, _, report in readings]


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


def summed(line):
    return f"{line} sum={crc32(line.encode()):08x}\n"


def date_back(path):
    os.utime(path, (time.time() - 60,) * 2)


@pytest.mark.parametrize("text", ["42\n", "42", " 42\r\n", "42 colour=red\n", "42\n7 left over"])
def test_a_plain_count(read, worker, path, text):
    path.write_text(text)
    assert read(worker) == [Report(42)]
    assert read(worker) == []


def test_a_full_report(read, worker, path):
    path.write_text(summed(f"3 busy=2 since=1500 job=A%20B start={worker.start} adapter=rq ready=1 draining=1"))
    assert read(worker) == [Report(3, 2, 1.5, "A B", True, True, "rq")]


@pytest.mark.parametrize("text", ["", "\n", "-1", "4x", "9" * 30, "1 busy=lots", summed("19").replace("19", "10", 1)])
def test_an_empty_or_torn_read_keeps_the_last_report(read, worker, path, text):
    path.write_text("1")
    read(worker)
    path.write_text(text)
    assert read(worker) == []
    path.write_text("2")
    assert read(worker) == [Report(2)]


def test_no_count_is_inherited(read, worker, path):
    path.write_text("5000")
    date_back(path)
    assert read(worker) == []
    path.write_text(summed(f"5000 start={worker.start - 1}"))
    assert read(worker) == []


@pytest.mark.parametrize(
    "make",
    [os.mkfifo, os.mkdir, lambda path: path.symlink_to(__file__), lambda path: path.write_text("1" + " " * 5000)],
    ids=["fifo", "folder", "link", "oversized"],
)
def test_an_unfit_file_is_ignored_and_told_once(read, worker, path, make):
    make(path)
    assert read(worker) + read(worker) == []
    assert len(read.complaints) == 1


def test_the_file_of_another_user_is_ignored(read, worker, path):
    path.write_text("5000")
    assert read(replace(worker, uid=worker.uid + 1)) == []
    assert "belongs to uid" in read.complaints[0]


def test_a_file_that_is_replaced_or_rewritten_is_followed(read, worker, path, tmp_path):
    for count in range(1, 6, 2):
        (tmp_path / "draft").write_text(summed(f"{count} start={worker.start}"))
        (tmp_path / "draft").replace(path)
        assert read(worker) == [Report(count)]
        path.write_text(summed(f"{count + 1} start={worker.start}"))
        assert read(worker) == [Report(count + 1)]
    path.unlink()
    assert read(worker) == [None]


def named_by(path, worker):
    pidfiles = Pidfiles()
    pidfiles.paths = {str(path)}
    return pidfiles, pidfiles.changes({pid: replace(worker, pid=pid) for pid in (PID, 1)}).get(str(path))


@pytest.mark.parametrize("text", [f"{PID}", f"{PID}\r\n", f" {PID}\nmore\n"])
def test_a_pidfile(worker, path, text):
    path.write_text(text)
    assert named_by(path, worker)[1] == worker.identity


@pytest.mark.parametrize("text", ["", "0", "-1", "abc", "1x", "1" * 5000])
def test_a_bad_pidfile_names_nobody(worker, path, text):
    path.write_text(text)
    assert named_by(path, worker)[1] is None


def test_a_pidfile_does_not_name_the_next_owner_of_its_pid(worker, path):
    path.write_text(str(PID))
    pidfiles, _ = named_by(path, worker)
    assert pidfiles.changes({PID: replace(worker, start=worker.start + 1)}) == {}
    date_back(path)
    assert named_by(path, worker)[1] is None


def test_files_of_processes_that_have_gone_are_swept_and_no_others(read, worker, path, tmp_path):
    contents = {PID + 1: "3 start=5", PID + 2: "3 start=5", PID + 3: "a stranger's", PID + 4: "7", PID + 5: "3 start=5"}
    for name, content in contents.items():
        (tmp_path / str(name)).write_text(content)
        if name != PID + 5:
            date_back(tmp_path / str(name))

    def left():
        read.counters.refresh()
        read.counters.sweep({PID}, exists=lambda pid: pid == PID + 2, unchanged_for=30)
        return {int(file.name) - PID for file in tmp_path.glob("[0-9]*")}

    assert left() == {1, 2, 3, 4, 5}, "they may be of another PID namespace"
    path.write_text("1")
    read(worker)
    assert left() == {0, 2, 3, 4, 5}
