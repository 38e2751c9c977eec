from harness.fake_proc import FIRST_PID as PID
from harness.simulation import config_of
from watchdog_sidecar.host.surroundings import shortcomings
from watchdog_sidecar.messages.readings import SMAPS, SWAP, Smaps


def test_titles_do_not_shift_the_fields(proc):
    plain = proc.add(PID)
    odd = proc.add(PID + 1, b"a) (b\n\xff" + b"x" * 8192 + b"\0end" + b"\0" * 300, name=b"a) S 9 (b\n\xff")
    assert (odd.ppid, odd.session, odd.name) == (plain.ppid, PID + 1, "a) S 9 (b\n\ufffd")
    assert odd.cmdline == "a) (b\n\ufffd" + "x" * 8192 + " end"


def test_kernel_threads_and_zombies_are_no_processes(proc):
    assert proc.add(PID, flags=0x200000) is None
    assert proc.add(PID + 1, state="Z") is None
    assert proc.add(PID + 2, state="D", flags=0x40).forked


def test_swap_and_smaps_without_the_rollup(proc):
    process = proc.add(PID, status="VmSwap:\t  409600 kB\n")
    mapping = "Rss: 30 kB\nPss: 20 kB\nPss_Dirty: 9 kB\nPrivate_Clean: 4 kB\nPrivate_Dirty: 6 kB\nSwapPss: 1 kB\n"
    mapping += "Anonymous: 25 kB\n"
    proc.write(f"{PID}/smaps", mapping * 2)
    assert proc.source.measure(process, SWAP, None) == 400 * 2**20
    assert proc.source.measure(process, SMAPS, None) == Smaps(*(1024 * kib for kib in (40, 20, 2, 60, 8, 0, 10)))
    config = config_of("runtime: gunicorn, max_pss: 1GiB")
    assert sum("no smaps_rollup" in line for line in shortcomings(config, str(proc.root))) == 1
