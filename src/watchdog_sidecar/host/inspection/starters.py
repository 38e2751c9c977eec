"""Whether a worker's ancestors would restart it, judged by their scripts, their settings or how they wait."""

import configparser
import os
import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch

from watchdog_sidecar.host.files import View
from watchdog_sidecar.host.inspection.descriptors import open_files, parent_folder
from watchdog_sidecar.host.inspection.launch import arguments, environment
from watchdog_sidecar.messages.inspection import PM2, SHELLS
from watchdog_sidecar.messages.readings import Process, Restarts

_MOST_ANCESTORS = 8
_MAX_FILE_BYTES = 1 << 18
_MOST_INCLUDES = 200
_LOOP_BOUNDS = re.compile(r"\b(while|until|for|done)\b")
_ENDLESS = re.compile(r"\bwhile +(?:true|:|sleep|/bin/true|[\[(]+ *(?:1|true) *[])])|\bfor *\(\( *;")
_USUAL_CONFIGS = (
    "supervisord.conf",
    "etc/supervisord.conf",
    "/etc/supervisord.conf",
    "/etc/supervisor/supervisord.conf",
)
_PROGRAM_SECTIONS = "program:", "fcgi-program:"
_AUTORESTART = {
    **dict.fromkeys(("true", "yes", "on", "1"), Restarts.ALWAYS),
    **dict.fromkeys(("false", "no", "off", "0"), Restarts.NEVER),
    "unexpected": Restarts.ON_FAILURE,
}


def read_starters(folder: str, worker: Process) -> dict[int, Restarts]:
    found: dict[int, Restarts] = {}
    with suppress(OSError):  # the first process has no parent
        for _ in range(_MOST_ANCESTORS):
            child, folder = folder, parent_folder(folder)
            words = arguments(folder)
            programs = [os.path.basename(word) for word in words[:2]]
            with suppress(OSError, ValueError, configparser.Error):
                if "supervisord" in programs:
                    found[int(os.path.basename(folder))] = _of_supervisord(folder, words, child)
                elif PM2.search(" ".join(words)):
                    found[int(os.path.basename(folder))] = _of_pm2(environment(child))
                elif programs and programs[0] in SHELLS:
                    restarts = _of_script(_script(folder, words), worker)
                    has_gone_on = restarts is Restarts.NEVER and _has_later_command(folder, child)
                    found[int(os.path.basename(folder))] = Restarts.NEVER_NOTICES if has_gone_on else restarts
                elif _waits_for_one_of_several(folder, child, worker):
                    found[int(os.path.basename(folder))] = Restarts.NEVER
    return found


def _children(folder: str) -> list[str]:
    """The folders of its main thread's children, the oldest first."""
    proc, pid = os.path.split(folder)
    return [f"{proc}/{child}" for child in _proc_text(f"{folder}/task/{pid}/children").split()]


def _session(folder: str) -> int:
    return os.getsid(int(os.path.basename(folder)))


def _has_later_command(shell: str, child: str) -> bool:
    """Whether the shell has started a later command, which means that `child` runs in the background.

    The rest of the child's pipeline, such as `| tee`, does not count. Nor does a daemon that the shell has adopted as a
    container's first process.
    """
    children = _children(shell)
    later = (one for one in children[children.index(child) + 1 :] if _session(one) == _session(shell))
    return any(not (open_files(one) or {}).get(0, "pipe:").startswith("pipe:") for one in later)


def _waits_for_one_of_several(folder: str, child: str, worker: Process) -> bool:
    """Whether this launcher joins its workers one after another, and so notices no exit but the awaited one.

    A program that runs one command in a loop waits in the same way. So the awaited child counts only if it is a fork,
    or has a sibling with the same command line.
    """
    if len(os.listdir(f"{folder}/task")) > 1 or _proc_text(f"{folder}/wchan") != "do_wait":
        return False
    # 61 0x1f3 0x7ffd52c0 0x0 ...: the system call and its arguments, of which wait4's first is a pid.
    pid = int("".join(_proc_text(f"{folder}/syscall").split()[1:2]), 16)
    awaited, children = f"{os.path.dirname(folder)}/{pid}", _children(folder)
    if awaited not in children or _catches_child_signal(folder):
        return False
    has_twin = any(arguments(other) == arguments(child) for other in children if other != child)
    return awaited != child or worker.forked or has_twin


def _catches_child_signal(folder: str) -> bool:
    caught = _proc_text(f"{folder}/status").partition("SigCgt:")[2].split()[0]
    return bool(int(caught, 16) >> (signal.SIGCHLD - 1) & 1)


def _proc_text(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read()


def _text(folder: str, path: str) -> str:
    if (content := View.of(folder).read(path, _MAX_FILE_BYTES)[1]) is None:
        raise ValueError("not a small, regular file")
    return content.decode(errors="replace")


def _script(folder: str, words: list[str]) -> str:
    """The script that a shell runs, as in `sh -ec TEXT` or `bash -o pipefail FILE`. An interactive shell has none."""
    for at, word in enumerate(words[1:], 1):
        if not word.startswith(("-", "+")) and not re.fullmatch(r"[-+][a-z]*o", words[at - 1]):
            is_text = any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in words[1:at])
            return word if is_text else _text(folder, _script_path(folder, word))
    raise ValueError("no script")


def _script_path(folder: str, given: str) -> str:
    """The shell may have changed its folder, but it keeps the script open."""
    paths = (open_files(folder) or {}).values()
    return next((path for path in paths if os.path.basename(path) == os.path.basename(given)), given)


def _of_script(script: str, worker: Process) -> Restarts:
    """Many scripts loop only to wait for a database, so a loop counts if it is endless or names the worker."""
    script = re.sub(r"(?m)(?:^|\s)#.*", "", script)
    names = {worker.name, os.path.basename(worker.cmdline.partition(" ")[0])}
    runs_it = any(name in loop for loop in _loops(script) for name in names)
    return Restarts.PERHAPS if runs_it or _ENDLESS.search(script) else Restarts.NEVER


def _loops(script: str) -> Iterator[str]:
    """The text of each `while` and `until` loop. `for` loops are skipped: they start several copies, each once."""
    begun: list[re.Match[str]] = []
    for bound in _LOOP_BOUNDS.finditer(script):
        if bound[1] != "done":
            begun.append(bound)
        elif begun and (first := begun.pop())[1] != "for":
            yield script[first.start() : bound.end()]


def _of_pm2(settings: dict[str, str]) -> Restarts:
    """pm2 puts a program's settings in its environment."""
    if "pm_id" not in settings:
        raise ValueError("a title has overwritten the environment")
    if settings.get("autorestart") == "false":
        return Restarts.NEVER
    return Restarts.ON_FAILURE if "0" in settings.get("stop_exit_codes", "").split(",") else Restarts.ALWAYS


def _of_supervisord(folder: str, words: list[str], child: str) -> Restarts:
    config = _supervisords_config(folder, words)
    programs = {name.partition(":")[2]: config[name] for name in config if name.startswith(_PROGRAM_SECTIONS)}
    # A process title may have overwritten these variables. Then only a setting that all programs share is known.
    own_names = (environment(child).get(f"SUPERVISOR_{kind}_NAME", "") for kind in ("PROCESS", "GROUP"))
    sections = [programs[name] for name in own_names if name in programs][:1] or programs.values()
    settings = set(map(_autorestart, sections))
    return settings.pop() if len(settings) == 1 else Restarts.PERHAPS


def _autorestart(section: configparser.SectionProxy) -> Restarts:
    setting = _AUTORESTART.get(section.get("autorestart", "unexpected").lower(), Restarts.PERHAPS)
    return Restarts.PERHAPS if setting is Restarts.ON_FAILURE and "exitcodes" in section else setting


def _supervisords_config(folder: str, words: list[str]) -> configparser.RawConfigParser:
    given = re.search(r" (?:-[a-z]*c|--configuration)[ =]?(\S+)", " ".join(words))
    config = configparser.RawConfigParser(strict=False, inline_comment_prefixes=(";", "#"))
    for path in [given[1]] if given else _USUAL_CONFIGS:
        with suppress(FileNotFoundError):
            config.read_string(_text(folder, path))
            break
    here = os.path.dirname(path)
    for pattern in config.get("include", "files", fallback="").replace("%(here)s", ".").split():
        place, name = os.path.split(os.path.join(here, pattern))
        with View.of(folder).entries(place) as entries:
            included = sorted(entry.name for entry in entries if fnmatch(entry.name, name))
        for file in included[:_MOST_INCLUDES]:
            config.read_string(_text(folder, os.path.join(place, file)))
    return config
