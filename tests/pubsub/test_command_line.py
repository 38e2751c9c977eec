"""Flags and refusals, which need no emulator."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from harness.emulator import client_env
from harness.programs import need_module
from harness.sandbox import free_port
from watchdog_sidecar.cli import main, pubsub

SOURCE = ["-project", "p", "-subscription", "s"]


@pytest.fixture
def parse(monkeypatch):
    """Runs the command up to where it would connect."""

    def parse(*words):
        runs = []
        monkeypatch.setattr(pubsub, "_run", lambda *arguments: runs.append(arguments))
        result = CliRunner().invoke(main, ["pubsub", *words])
        return runs[0] if runs else (result.exit_code, result.output)

    return parse


def test_the_defaults_are_pubsubtaskrunners_but_discard_nothing(parse):
    settings, path, endpoint, key_file = parse(*SOURCE, "true")
    assert (path, endpoint, key_file) == ("projects/p/subscriptions/s", "pubsub.googleapis.com", None)
    assert (settings.parallelism, settings.timeout, settings.term_timeout, settings.ttl) == (1, 60, 5, None)
    assert (settings.log_dir, settings.max_log_bytes) == (".", 1_000_000)


@pytest.mark.parametrize("form", ["-{} {}", "--{} {}", "-{}={}", "--{}={}"])
def test_every_flag_in_every_form(parse, form):
    flags = {"project": "p", "subscription": "s", "credentials": "-k=y", "parallelism": 3, "tasklogdir": "-logs"}
    flags |= {
        "maxtasklogkb": 2,
        "taskttl": "2h",
        "commandtimeout": "1m",
        "termtimeout": "0",
        "endpoint": "https://eu:443/",
    }
    words = " ".join(form.format(*flag) for flag in flags.items()).split()
    settings, path, endpoint, key_file = parse(*words, "true", "-parallelism", "9")
    assert (path, key_file, settings.log_dir) == ("projects/p/subscriptions/s", "-k=y", "-logs")
    assert (settings.parallelism, settings.max_log_bytes, settings.command) == (3, 2000, ("true", "-parallelism", "9"))
    assert (settings.ttl, settings.timeout, settings.term_timeout) == (7200, 60, 0)
    assert endpoint == "eu:443"


def test_two_dashes_end_the_flags(parse):
    assert parse(*SOURCE, "--", "true", "-h")[0].command == ("true", "-h")


@pytest.mark.parametrize("flag", ["-h", "-help", "--help"])
def test_help(parse, flag):
    status, output = parse(flag)
    assert status == 0 and "--commandtimeout" in output


@pytest.mark.parametrize(
    "text, seconds",
    [("1h30m", 5400), ("1.5h", 5400), (".5s", 0.5), ("+2m3s500ms", 123.5), ("9\u00b5s", 9e-6), ("1H 30M", 5400)],
)
def test_go_durations(parse, text, seconds):
    assert parse(*SOURCE, "-commandtimeout", text, "true")[0].timeout == pytest.approx(seconds)


@pytest.mark.parametrize(
    "words, complaint",
    [
        (["-subscription", "s", "true"], "--project"),
        (["-project", "p", "true"], "--subscription"),
        (["-project", "p", "-subscription", "", "true"], "neither an id nor"),
        (["-project", "p", "-subscription", "projects/p/topics/t", "true"], "neither an id nor"),
        (["-project", "p", "-subscription", "projects/q/subscriptions/s", "true"], "is in q"),
        (SOURCE, "COMMAND"),
        ([*SOURCE, "-endpoint", "http://eu/v1", "true"], "is not a host"),
        ([*SOURCE, "-paralelism", "2", "true"], "--parallelism"),
        ([*SOURCE, "-parallelism", "0", "true"], "--parallelism"),
        ([*SOURCE, "-commandtimeout", "60", "true"], "not a duration"),
        ([*SOURCE, "-commandtimeout", "-1s", "true"], "not a duration"),
        ([*SOURCE, "-commandtimeout", "0", "true"], "end every task"),
        ([*SOURCE, "-taskttl", "0s", "true"], "discard every message"),
    ],
)
def test_refusals(parse, words, complaint):
    status, output = parse(*words)
    assert status == 2 and complaint in output


@pytest.mark.parametrize(
    "text, mode, complaint",
    [
        (b"#!/bin/sh\n", 0o644, "not executable"),
        (b"#!/no/python -u\n", 0o755, "interpreter /no/python is missing"),
        (b"#!/usr/bin/env no-python\n", 0o755, "interpreter no-python is missing"),
        (b"#!/usr/bin/env sh\r\n", 0o755, "Windows line ending"),
        (b"\xef\xbb\xbf#!/bin/sh\n", 0o755, "must start with #!"),
        (b"echo hello\n", 0o755, "must start with #!"),
    ],
)
def test_a_script_that_cannot_start_is_refused(parse, tmp_path, text, mode, complaint):
    script = tmp_path / "task"
    script.write_bytes(text)
    script.chmod(mode)
    status, output = parse(*SOURCE, str(script))
    assert status == 2 and complaint in output


@pytest.mark.parametrize("line", ["#!/bin/sh", "#! /bin/sh -e\n", "#!/usr/bin/env sh\n", "#!/usr/bin/env -S sh -e\n"])
def test_a_script_that_can_start_is_taken(parse, tmp_path, line):
    script = tmp_path / "task"
    script.write_text(line)
    script.chmod(0o755)
    assert parse(*SOURCE, str(script))[0].program == str(script)


def python(sandbox, code):
    env = {**sandbox.env, **client_env(free_port())}
    return subprocess.run([sys.executable, "-c", code], cwd=sandbox.folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    "use",
    [
        f"from watchdog_sidecar.cli import main; main({['pubsub', *SOURCE, 'true']})",
        "import watchdog_sidecar.adapters.pubsub",
    ],
)
def test_without_the_extra_one_line_says_what_to_install(sandbox, use):
    result = python(sandbox, f"import sys; sys.modules['grpc'] = None; {use}")
    assert result.returncode == 1 and "pip install 'watchdog-sidecar[pubsub]'" in result.stderr.splitlines()[-1]
    assert "main" not in use or len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("text", [None, "", "[]", '{"type": "authorized_user"}'])
def test_a_bad_key_file_is_named(sandbox, text):
    need_module("grpc")
    if text is not None:
        sandbox.write("key.json", text)
    code = "from watchdog_sidecar.adapters.pubsub.channel import to_google; to_google('127.0.0.1', 'key.json')"
    result = python(sandbox, code)
    assert "Refused: key.json is not a service account's key file" in result.stderr
