"""What the launchers add to the start of a process that is no worker, in milliseconds of CPU.

Each figure is the best of many starts, as other programs on the machine can only add to it.
"""

import os
import shutil
import subprocess
import tempfile

from benchmarks.isolation import isolate
from harness.launching import app_python, launcher
from harness.sandbox import Sandbox
from harness.watchdog import COMMAND

STARTS = 60


def added(command: list, prefix: list, env: dict[str, str] | None = None) -> float:
    def seconds(words: list, env: dict[str, str] | None) -> float:
        _, status, usage = os.wait4(os.posix_spawn(words[0], words, env or os.environ), 0)
        assert status == 0
        return usage.ru_utime + usage.ru_stime

    pairs = [(seconds([*prefix, *command], env), seconds(command, None)) for _ in range(STARTS)]
    launched, plain = map(min, zip(*pairs, strict=True))
    return (launched - plain) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        script, true = launcher(sandbox), [shutil.which("true")]
        listing = subprocess.check_output([script, "env", "-0"], text=True)
        # Without bytecode, as on a read-only volume.
        env = dict(entry.split("=", 1) for entry in listing.split("\0")[:-1]) | {"PYTHONDONTWRITEBYTECODE": "1"}
        rows = {
            "Each Python under a launcher": added([app_python(sandbox), "-c", ""], [], env),
            "Each Ruby under a launcher": added([shutil.which("ruby"), "--disable-gems", "-e", ""], [], env),
            "`DIR/exec` itself, once": added(true, [script]),
            "`watchdog exec` itself, once": added(true, [*COMMAND, "exec", "--"]),
        }
    print("| Start of | Added CPU |\n|---|---|")
    for name, milliseconds in rows.items():
        print(f"| {name} | {milliseconds:.1f} ms |")


if __name__ == "__main__":
    isolate()
    main()
