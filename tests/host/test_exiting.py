"""The kernel hands an exiting process's files in /proc to root, which must not pass for a lack of permission."""

import pytest

from harness.fake_proc import FIRST_PID as PID
from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.readings import SMAPS

PF_EXITING = 0x4


def test_a_process_has_gone_once_it_begins_to_exit(proc):
    proc.add(PID, flags=PF_EXITING)
    assert proc.source.start_of(PID) is None


@pytest.mark.parametrize("exits", [True, False])
def test_only_a_refused_read_of_a_child_that_lives_on_causes_advice(exits):
    machine = Machine("match: {cmdline: app}, max_pss: {limit: 100MiB, descendants: true}")
    _, [worker] = machine.server(1)

    def refuse():
        if exits:
            machine.exit(child)
        raise PermissionError

    child = machine.spawn("convert", parent=worker, age=5, rss=200 * MIB, figures={SMAPS: refuse})
    assert (child.pid, SMAPS) in machine.run(5).measured
    assert bool(machine.said("CAP_SYS_PTRACE")) != exits
