"""The two launchers, `watchdog exec` and DIR/exec, and the hooks that they put in Python and Ruby."""

import os
import signal
import subprocess
import sys

import pytest

from harness.contrib import ROOT
from harness.launching import app_python, launcher
from harness.old_versions import installed
from harness.programs import need_module, need_program
from harness.watchdog import COMMAND

APMS = ("ddtrace==4.16.1", "newrelic==14.1.0", "opentelemetry-distro==0.67b1")
# They must talk to nobody.
APMS_OFF = {
    **dict.fromkeys(["DD_TRACE_ENABLED", "DD_INSTRUMENTATION_TELEMETRY_ENABLED"], "false"),
    **dict.fromkeys(["DD_REMOTE_CONFIGURATION_ENABLED", "DD_CRASHTRACKING_ENABLED", "NEW_RELIC_ENABLED"], "false"),
    **dict.fromkeys(["OTEL_TRACES_EXPORTER", "OTEL_METRICS_EXPORTER", "OTEL_LOGS_EXPORTER"], "none"),
}
ATTACHED = "import sys, gunicorn.app.base; print('watchdog_sidecar.adapters.gunicorn' in sys.modules)"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture(params=["watchdog exec", "DIR/exec"])
def launch(request, sandbox):
    return [*COMMAND, "exec", "--"] if request.param == "watchdog exec" else [launcher(sandbox)]


@pytest.fixture
def ruby():
    return need_program("ruby", "apt install ruby")


def run(sandbox, *command, **env):
    return subprocess.run(command, env={**sandbox.env, **env}, cwd=sandbox.folder, capture_output=True, text=True)


def output(sandbox, *command, **env):
    done = run(sandbox, *command, **env)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_it_becomes_the_command(sandbox, launch):
    words = ["two words", "", "*", "--help", "$HOME", "--"]
    process = sandbox.start([*launch, "sh", "-c", 'echo $$; printf "<%s>" "$@"; exit 7', "sh", *words])
    assert process.wait() == 7
    assert process.log.read_text() == f"{process.pid}\n" + "".join(f"<{word}>" for word in words)


def test_the_command_keeps_its_environment_and_signals(sandbox, launch):
    given = {"PATH": os.environ["PATH"], "app.mode": "it's\n$x", "dir": "mine", "line": "", "PWD": str(sandbox.folder)}
    listing = subprocess.check_output([*launch, "env", "-0"], env=given, cwd=sandbox.folder, text=True)
    found = dict(entry.split("=", 1) for entry in listing.split("\0")[:-1])
    assert found.keys() - {"SHLVL", "_"} == {*given, "PYTHONPATH", "RUBYOPT", "NODE_OPTIONS"}
    assert given.items() <= found.items()
    assert run(sandbox, *launch, "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_a_missing_command_is_named(sandbox, launch):
    missing = run(sandbox, *launch, "no-such-server")
    assert missing.returncode == 127 and "no-such-server" in missing.stderr
    assert run(sandbox, *launch).returncode == 2


@pytest.mark.parametrize(
    "command", ["./first/bare", "bare", "unrunnable", "./first/unrunnable", "./first", "only-unrunnable", "./no-python"]
)
def test_an_odd_command_is_found_and_run_as_env_would(sandbox, launch, command):
    files = {
        "first/bare": (0o755, 'echo "first $1"; exit 3'),
        "second/bare": (0o755, "#!/bin/sh\necho second"),
        "first/unrunnable": (0o644, "echo first"),
        "second/unrunnable": (0o755, "echo second"),
        "first/only-unrunnable": (0o644, "echo first"),
        "no-python": (0o755, "#!/no/python"),
    }
    for name, (mode, text) in files.items():
        (sandbox.folder / name).parent.mkdir(exist_ok=True)
        sandbox.write(name, f"{text}\n").chmod(mode)
    path = f"{sandbox.folder}/first:{sandbox.folder}/second:{os.environ['PATH']}"
    bare, launched = (run(sandbox, *front, command, "a b", PATH=path) for front in (["env"], launch))
    assert (launched.returncode, launched.stdout) == (bare.returncode, bare.stdout)


def test_a_python_that_is_no_worker_sees_no_change(sandbox, launch):
    (own := sandbox.folder / "own").mkdir()
    (own / "sitecustomize.py").write_text("import sys; sys.runs = getattr(sys, 'runs', 0) + 1")
    script = "import sys, sitecustomize; print(sys.runs, sys.path, sorted(sys.modules), sitecustomize.__file__)"
    command = [app_python(sandbox), "-c", script]
    expected = output(sandbox, *command, PYTHONPATH=str(own))
    assert expected.startswith("1 ")
    assert output(sandbox, *launch, *command, PYTHONPATH=str(own)) == expected
    assert output(sandbox, *launch, launcher(sandbox), *command, PYTHONPATH=str(own)) == expected


def test_an_error_in_the_apps_sitecustomize_still_shows(sandbox, launch):
    sandbox.write("sitecustomize.py", "import no_such_module")
    done = run(sandbox, *launch, app_python(sandbox), "-c", "", PYTHONPATH=str(sandbox.folder))
    assert "no_such_module" in done.stderr


def test_a_ruby_that_is_no_worker_sees_no_change(sandbox, launch, ruby):
    sandbox.write("own.rb", "puts :own")
    script = 'class Odd; def self.name; raise; end; end; p Object.constants.sort, $".grep_v(/loader.rb$/)'
    expected = output(sandbox, ruby, "-e", script, RUBYOPT="-w -r./own")
    assert output(sandbox, *launch, ruby, "-e", script, RUBYOPT="-w -r./own") == expected


def test_an_app_without_the_package_gets_the_adapter_and_job(sandbox, launch):
    need_module("gunicorn")
    python = app_python(sandbox)
    assert "No module" in run(sandbox, python, "-c", "import watchdog_sidecar").stderr
    script = f"{ATTACHED}; from watchdog_sidecar import job; print(type(gunicorn.arbiter.__loader__).__name__)"
    assert output(sandbox, *launch, python, "-c", script) == "True\nSourceFileLoader"


def test_a_server_that_was_loaded_before_the_hook_gets_its_adapter(sandbox, launch, ruby):
    need_program("unicorn", "apt install unicorn")
    assert output(sandbox, *launch, ruby, "-runicorn", "-e", "p WatchdogSidecar::UnicornHooks::WHY_NOT") == "nil"


def test_an_adapter_that_fails_does_not_stop_its_server(sandbox, launch, ruby):
    sandbox.write("rq.py", "")
    for command in ([app_python(sandbox), "-c", "import rq"], [ruby, "-e", "module Resque; class Worker; end; end"]):
        done = run(sandbox, *launch, *command)
        assert done.returncode == 0 and "watchdog-sidecar: going on without" in done.stderr


def test_a_python_that_is_too_old_gets_no_adapter(sandbox):
    need_module("gunicorn")
    hooks = launcher(sandbox).parent / "watchdog_sidecar/loader/python"
    pretend = f"import sys; sys.version_info = (3, 9, 0); sys.path.insert(0, '{hooks}'); "
    script = f"{pretend} sys.modules.pop('sitecustomize', 0); import sitecustomize; {ATTACHED}"
    assert output(sandbox, app_python(sandbox), "-c", script) == "False"


@pytest.mark.parametrize("launcher_first", [True, False], ids=["launcher first", "wrapper first"])
@pytest.mark.parametrize(
    ("wrapper", "module"),
    [
        ("ddtrace-run", "ddtrace.bootstrap.preload"),
        ("newrelic-admin run-program", "newrelic.config"),
        ("opentelemetry-instrument", "opentelemetry.distro"),
    ],
)
def test_it_works_beside_an_apm(sandbox, wrapper, module, launcher_first):
    need_module("gunicorn")
    folder, python = installed(*APMS), app_python(sandbox)
    program, *arguments = wrapper.split()
    apm, ours = [python, folder / "bin" / program, *arguments], [launcher(sandbox)]
    config = sandbox.write("newrelic.ini", "[newrelic]\nenabled = false\nmonitor_mode = false\n")
    command = [*(ours + apm if launcher_first else apm + ours), python, "-c", f"{ATTACHED}; sys.modules[{module!r}]"]
    done = run(sandbox, *command, PYTHONPATH=str(folder), NEW_RELIC_CONFIG_FILE=str(config), **APMS_OFF)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


@pytest.mark.parametrize("wrapper", ["ddtrace-run", "newrelic-admin run-program", "opentelemetry-instrument"])
def test_it_reaches_the_workers_that_a_server_spawns_under_an_apm(sandbox, wrapper):
    need_module("gunicorn")
    folder, python = installed(*APMS), app_python(sandbox)
    program, *arguments = wrapper.split()
    config = sandbox.write("newrelic.ini", "[newrelic]\nenabled = false\nmonitor_mode = false\n")
    spawns = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {ATTACHED!r}])"
    command = [launcher(sandbox), python, folder / "bin" / program, *arguments, python, "-c", spawns]
    done = run(sandbox, *command, PYTHONPATH=str(folder), NEW_RELIC_CONFIG_FILE=str(config), **APMS_OFF)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


def test_the_wheel_carries_all_that_the_launchers_need(sandbox, ruby):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site", ROOT]
    assert (done := run(sandbox, *pip)).returncode == 0, done.stderr
    watchdog, site = [app_python(sandbox), "-m", "watchdog_sidecar"], str(sandbox.folder / "site")
    output(sandbox, *watchdog, "adapters", "written", PYTHONPATH=site)
    for launch in ([*watchdog, "exec", "--"], ["written/exec"]):
        found = output(sandbox, *launch, ruby, "-e", 'require "watchdog_sidecar"; puts $".last', PYTHONPATH=site)
        assert found.startswith(str(sandbox.folder))


def test_dir_can_be_anywhere_be_written_again_and_be_read_by_every_user(sandbox, ruby):
    folder = sandbox.folder / "new" / "my adapters"
    for _ in range(2):
        output(sandbox, "sh", "-c", 'umask 77; exec "$@"', "sh", *COMMAND, "adapters", "new/my adapters")
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")]} == {0o055, 0o044}
    assert sorted(os.listdir(folder)) == ["exec", "watchdog_sidecar"]
    (sandbox.folder / "link").symlink_to(folder / "exec")
    for path in ("new/my adapters/exec", "./link"):
        assert output(sandbox, path, ruby, "-rwatchdog_sidecar", "-e", "WatchdogSidecar.job { p 1 }") == "1"
        script = "import watchdog_sidecar; print(watchdog_sidecar.__file__)"
        assert output(sandbox, path, sys.executable, "-c", script).startswith(str(folder))


@pytest.mark.parametrize(("folder", "cause"), [(".", "of its own"), ("a:b", "colon"), ("exec/below", "cannot write")])
def test_an_unfit_dir_is_refused(sandbox, folder, cause):
    own = sandbox.write("exec", "mine")
    done = run(sandbox, *COMMAND, "adapters", folder)
    assert done.returncode and cause in done.stderr
    assert own.read_text() == "mine"


@pytest.mark.parametrize(
    "change",
    [
        "chmod o+w adapters",
        "chmod 1777 adapters",
        "chmod o+w .",
        "chmod o+w adapters/watchdog_sidecar/loader/python",
        "chmod o+w adapters/watchdog_sidecar/adapters/gunicorn",
        pytest.param("chown -R 65534 adapters", marks=as_root),
        pytest.param("chgrp 65534 adapters; chmod g+w adapters", marks=as_root),
    ],
)
def test_nothing_is_loaded_from_where_another_user_can_write(sandbox, change):
    path = launcher(sandbox)
    output(sandbox, "sh", "-c", change)
    done = run(sandbox, path, "sh", "-c", "echo $PYTHONPATH$RUBYOPT", PYTHONPATH="", RUBYOPT="")
    assert (done.returncode, done.stdout) == (0, "\n")
    assert f"another user can write to {sandbox.folder}" in done.stderr


@as_root
def test_a_volume_that_is_mounted_read_only_is_trusted(sandbox):
    """As an emptyDir that an init container of another user has filled."""
    launcher(sandbox)
    script = """chown -R 10001 adapters && chmod 777 adapters && mount --bind -o ro adapters adapters &&
        adapters/exec printenv PYTHONPATH"""
    if run(sandbox, "unshare", "--mount", "true").returncode:
        pytest.skip("needs mount namespaces")
    assert output(sandbox, "unshare", "--mount", "sh", "-c", script).startswith(str(sandbox.folder))
