"""The C programs that pose as workers, since thousands of Pythons would not fit."""

import subprocess
from pathlib import Path

from harness.programs import need_program


def compiled(source, program):
    compiler = need_program("cc", "apt install gcc")
    subprocess.run([compiler, "-O2", "-o", program, Path(__file__).with_name(source)], check=True)
    return program
