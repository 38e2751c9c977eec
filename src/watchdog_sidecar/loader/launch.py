"""`watchdog exec`. It runs before every start of a server, so it imports next to nothing."""

import errno
import os
import signal
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def with_loaders(environment: dict[str, str]) -> dict[str, str]:
    """The script `exec`, beside this file, sets the same variables."""

    def prepend(name: str, value: str, separator: str) -> None:
        others = environment[name].split(separator) if environment.get(name) else []
        environment[name] = separator.join([value, *(other for other in others if other != value)])

    prepend("PYTHONPATH", f"{_HERE}/python", ":")
    if " " in _HERE:  # RUBYOPT has no way to quote
        prepend("RUBYLIB", f"{_HERE}/ruby", ":")
        prepend("RUBYOPT", "-rwatchdog_sidecar/loader", " ")
    else:
        prepend("RUBYOPT", f"-r{_HERE}/ruby/watchdog_sidecar/loader", " ")
    prepend("NODE_OPTIONS", _node_option(f"--require={_HERE}/node/loader.cjs"), " ")
    return environment


def _node_option(word: str) -> str:
    """Quoted only where it must be, since some tools split NODE_OPTIONS by themselves."""
    if " " not in word and '"' not in word:
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


def become(command: list[str]) -> None:
    """Replace this process, and leave no trace of Python's own start in it."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        _execute(command, with_loaders(_given_environment()))
    except (OSError, ValueError) as error:  # the latter for an empty name
        print(f"watchdog exec: cannot run {command[0]!r}: {getattr(error, 'strerror', error)}", file=sys.stderr)
        sys.exit(127 if isinstance(error, (FileNotFoundError, ValueError)) else 126)  # as a shell does


def _execute(command: list[str], environment: dict[str, str]) -> None:
    """As a shell and `env` do. Python's `execvpe` passes over a script without `#!`, and runs a later namesake."""
    name = command[0]
    folders = [""] if "/" in name else os.get_exec_path(environment)
    failure: OSError = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    for path in (os.path.join(folder, name) for folder in folders):
        try:
            os.execve(path, command, environment)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                os.execve("/bin/sh", ["/bin/sh", path, *command[1:]], environment)
            failure = error
    raise failure


def _given_environment() -> dict[str, str]:
    """Under the C locale Python sets LC_CTYPE in `os.environ`, which would change the command's encoding."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environ)
    return {name: value for name, _, value in entries if name}
