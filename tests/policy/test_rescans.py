"""What an idle process can change without a trace is still found, and a host that runs short is outlasted."""

import errno
import os

import pytest

from harness.fake_system import FakeSignaller, FakeSource
from harness.simulation import MIB, Machine


def test_an_idle_process_is_not_read_again(monkeypatch):
    machine = Machine("match: {cmdline: app}, max_rss: 100MiB")
    idle, busy = machine.spawn("other", age=100), machine.spawn("other", age=100)
    machine.run(20)
    checked = []
    monkeypatch.setattr(FakeSource, "has_changed", lambda _, process, details: checked.append(process.pid))
    machine.change(busy, name="renamed")
    machine.run(30)
    assert (checked.count(idle.pid), checked.count(busy.pid)) == (0, 1)


def test_an_idle_process_that_is_moved_into_a_matched_cgroup_is_found():
    machine = Machine("match: {cgroup: app.service}, max_rss: 100MiB")
    moved = machine.spawn("app", age=100)
    assert machine.run(20).role(moved) is None
    machine.change(moved, cgroup="0::/system.slice/app.service\n")
    assert machine.run(10).role(moved) == "worker"


def test_a_reload_finds_what_an_idle_process_changed_while_nothing_asked_for_it():
    machine = Machine("match: {cmdline: nothing}, max_rss: 100MiB")
    renamed = machine.spawn("python", age=100)
    machine.run(5).change(renamed, name="app")
    machine.run(20).reload("match: {name: app}, max_rss: 100MiB")
    assert machine.run(2).role(renamed) == "worker"


def test_a_check_that_failed_is_made_again():
    machine = Machine("match: {cmdline: app}, max_rss: 100MiB")
    late = machine.spawn("sh", age=100)
    machine.run(5).exec(late, "app")
    late.reads = "fail"
    assert machine.run(10).role(late) is None
    late.reads = 0
    assert machine.run(10).role(late) == "worker"


@pytest.mark.parametrize("code", [errno.EMFILE, errno.ENFILE, errno.ENOMEM])
def test_a_signal_that_cannot_be_sent_for_lack_of_descriptors_or_memory_is_sent_later(monkeypatch, code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    machine = Machine("match: {cmdline: app}, max_rss: 100MiB")
    _, (leaking, leaving, steady) = machine.server(3)
    machine.run(5)
    with monkeypatch.context() as short:
        for owner, name in ((FakeSource, "start_of"), (FakeSource, "glimpse"), (FakeSignaller, "send")):
            short.setattr(owner, name, fail)
        leaking.rss = 110 * MIB
        machine.run(2).exit(leaving)
        assert not machine.run(3).signalled
    machine.run(3)
    assert (leaking.signals, steady.signals, machine.role(leaving)) == (["TERM"], [], None)
