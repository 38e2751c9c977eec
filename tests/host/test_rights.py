"""The watchdog opens for a user only regular files that this user could read."""

import ctypes
import os
import stat
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from watchdog_sidecar.host.files import View, read_small
from watchdog_sidecar.host.inspection import launch, software

pytestmark = pytest.mark.skipif(os.geteuid() or sys.platform != "linux", reason="needs root on Linux, to be two users")
USER, GROUP, OTHER_GROUP = 61001, 61002, 61003
SETTING = "timeout = 7\n"


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as folder:  # unlike tmp_path, any user can reach it
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def start(home):
    """Starts a shell that waits for its input, as USER. Returns its folder in /proc."""

    def start(*words, script="echo; read _", through=(), **options):
        options = {"user": USER, "group": GROUP, "extra_groups": [OTHER_GROUP], "cwd": home, "env": {}} | options
        command = [*through, "/bin/sh", "-c", script, *map(str, words)]
        shell = shells.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1, **options))
        assert shell.stdout.readline()
        return f"/proc/{shell.pid}"

    with ExitStack() as shells:
        yield start


def make(path, mode, owner=0, group=0, text=SETTING):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.chown(path, owner, group)
    path.chmod(mode)
    return path


def with_access_list(path, user_bits, group_bits, others_bits):
    entries = [(1, 6, 0), (2, user_bits, USER), (4, group_bits, 0), (16, 4, 0), (32, others_bits, 0)]
    with suppress(OSError):  # a file system without such lists is compared with the kernel all the same
        os.setxattr(path, "system.posix_acl_access", b"\2\0\0\0" + b"".join(struct.pack("<HHI", *e) for e in entries))
    return path


def link(path, target, owner=0):
    path.symlink_to(target)
    os.lchown(path, owner, owner)
    return path


def content(view, path):
    with suppress(OSError):
        return view.read(str(path), 4096)[1]


def test_it_reads_just_what_the_kernel_lets_that_user_read(home, start):
    owners = [(0, 0), (USER, 0), (0, GROUP), (0, OTHER_GROUP)]
    modes = [0o600, 0o640, 0o604, 0o044, 0o644]
    paths = [make(home / f"{mode:o}-{uid}-{gid}", mode, uid, gid) for mode in modes for uid, gid in owners]
    for mode in (0o700, 0o711, 0o744):
        paths.append(inside := make(home / f"folder{mode:o}/file", 0o644))
        inside.parent.chmod(mode)
        paths.append(inside.parent / "../644-0-0")
    paths += [with_access_list(make(home / "granted", 0o600), 4, 0, 0)]
    paths += [with_access_list(make(home / "denied", 0o644, group=GROUP), 0, 4, 4)]
    paths += [link(home / f"link{number}", path) for number, path in enumerate(paths)]
    paths += [link(home / "loop", "loop"), Path(f"/proc/{os.getpid()}/cwd/../{'../' * 20}{home}/600-0-0")]
    paths += [path.relative_to(home) for path in paths if path.is_relative_to(home)]

    script = 'for path; do read line <"$path" && echo "$path"; done; true'
    as_user = {"user": USER, "group": GROUP, "extra_groups": [OTHER_GROUP], "cwd": home}
    readable = subprocess.run(["sh", "-c", script, "sh", *paths], capture_output=True, text=True, **as_user).stdout
    view = View.of(start())
    assert [str(path) for path in paths if content(view, path)] == readable.split() != []


@pytest.fixture
def opened(home):
    """Whether anything in `home` has been opened since the last call, as the kernel tells it."""
    libc, in_open = ctypes.CDLL(None), 0x20
    events = libc.inotify_init1(os.O_NONBLOCK)
    assert libc.inotify_add_watch(events, bytes(home), in_open) > 0

    def opened():
        with suppress(BlockingIOError):
            return b"named" in os.read(events, 65536)
        return False

    yield opened
    os.close(events)


@pytest.mark.parametrize("kind", ["fifo", "device", "secret"])
def test_what_a_process_names_as_its_config_is_not_even_opened(home, start, opened, kind):
    path = home / "named"
    if kind == "secret":
        make(path, 0o600)
    else:
        os.mknod(path, 0o666 | (stat.S_IFIFO if kind == "fifo" else stat.S_IFCHR), os.stat(os.devnull).st_rdev)
    link(home / "link.ini", path, USER)
    os.link(path, home / "named.counter")
    opened()
    assert launch.gunicorn_options(start("--config", path)) == {}
    assert launch.uwsgi_options(start("--ini", "link.ini")) is None
    assert content(View(), home / "link.ini") is None  # as a pidfile
    for counter_file in ("link.ini", "named.counter"):
        assert read_small(str(home / counter_file), 4096)[1] is None
    assert not opened()
    make(home / "named.py", 0o644)
    assert opened(), "an open would have shown"


def test_a_pidfile_may_be_behind_links(home):
    make(home / "release/pid", 0o600, USER, text="7")
    assert content(View(), link(home / "current", "release", USER) / "pid") == b"7"


def test_a_link_in_a_container_stays_in_it(home, start):
    make(home / "conf/real.py", 0o644, text="timeout = 1\n")
    script = f"mount -t tmpfs none conf; echo timeout = 2 >conf/real.py; ln -s {home}/conf/real.py conf/link.py"
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    worker = start("--config", "conf/link.py", script=f"{script}; echo; read _", through=["unshare", "--mount"], user=0)
    assert launch.gunicorn_options(worker) == {"timeout": "2"}


def test_code_is_looked_for_only_where_the_user_may_look(home, start):
    make(home / "app.py", 0o644)
    make(home / "private/__init__.py", 0o644).parent.chmod(0o711)
    make(home / "gunicorn/__init__.py", 0o600, text="version_info = (21, 2, 0)").parent.chmod(0o700)
    os.utime(home / "private/__init__.py")
    assert software.newest_code(start())[1] == "app.py"
    assert software.gunicorn_version(start(env={"PYTHONPATH": "."}), []) is None
    assert software.gunicorn_version(start(env={"PYTHONPATH": "."}, user=0), []) == (21, 2, 0)


def test_a_worker_that_has_given_up_root_has_the_config_that_its_master_read(home):
    config = make(home / "conf.py", 0o600)
    program = f"import os\nif not os.fork(): os.setuid({USER}); print(os.getpid(), flush=True)\nos.read(0, 1)"
    with subprocess.Popen([sys.executable, "-c", program, "--config", config], stdin=-1, stdout=-1) as master:
        worker = f"/proc/{int(master.stdout.readline())}"
        assert launch.gunicorn_options(worker) == {}
        assert launch.gunicorn_options(launch.launched_as(worker)) == {"timeout": "7"}
