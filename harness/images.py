"""Follows the shipped Dockerfile without a container engine. This machine's /usr stands in for the base image."""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from harness.contrib import CONTRIB, ROOT

_PYTHON = "/usr/bin/python3"


@dataclass
class Image:
    root: Path
    env: dict = field(default_factory=lambda: {"PATH": "/base:/usr/bin:/usr/sbin"})
    user: str = "0:0"
    entrypoint: list = field(default_factory=list)
    cmd: list = field(default_factory=list)

    def command(self, words, mounts, writable=False):
        """Runs `words` in a mount namespace with the image as its root. `mounts` is {path: (source, options)}."""
        root = shlex.quote(str(self.root))
        script = [f"mount --bind {root} {root}", f"mount -t proc proc {root}/proc"]
        for path, (source, options) in {"/usr": ("/usr", "ro"), "/dev": ("/dev", "ro"), **mounts}.items():
            target = self.root / path[1:]
            target.mkdir(parents=True, exist_ok=True)
            script.append(shlex.join(["mount", "--rbind", "-o", options, str(source), str(target)]))
        script += [f"cd {root}", "pivot_root . mnt", "cd /", "umount -l /mnt"]
        script += [] if writable else ["mount -o remount,bind,ro /"]
        return ["unshare", "--mount", "sh", "-ec", "\n".join([*script, 'exec "$@"']), "sh", *words]


def build_images(folder):
    """The two images, by the names that the manifests give them."""
    check = [_PYTHON, "-c", "import sys, pip; assert sys.version_info >= (3, 10)"]
    if not os.path.exists(_PYTHON) or subprocess.run(check, capture_output=True).returncode:
        pytest.skip(f"needs {_PYTHON}, 3.10 or later, with pip: apt install python3-pip")
    stages = {}
    sent = (CONTRIB / "k8s/Dockerfile.dockerignore").read_text().split()
    for line in (CONTRIB / "k8s/Dockerfile").read_text().splitlines():
        word, _, rest = line.partition(" ")
        match word, rest.split():
            case "FROM", [parent, *name]:
                image = _from(stages.get(parent), folder / f"stage{len(stages)}")
                stages[name[-1] if name else ""] = image
            case "COPY", [stage, source, target] if stage.startswith("--from="):
                _copy(stages[stage.removeprefix("--from=")].root / source[1:], image.root / target[1:])
            case "COPY", [*sources, target]:
                for source in sources:
                    assert f"!{source}" in sent, "Dockerfile.dockerignore keeps it from the build"
                    _copy(ROOT / source, image.root / target[1:])
            case "RUN", _:
                _run(image, rest)
            case "ENV", pairs:
                image.env.update(pair.replace("$PATH", image.env["PATH"]).split("=") for pair in pairs)
            case "USER", _:
                image.user = rest
            case "ENTRYPOINT" | "CMD", _:
                setattr(image, word.lower(), json.loads(rest))
            case _:
                assert word in ("", "#", "ARG"), line
    return {"watchdog-sidecar": stages[""], "watchdog-example": stages["example"]}


def _from(parent, root):
    if parent:
        _copy(parent.root, root)
        return replace(parent, root=root, env=dict(parent.env))
    for name in ("base", "mnt", "proc", "tmp"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64", "sbin"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "base/python").symlink_to(_PYTHON)
    return Image(root)


def _copy(source, target):
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        target.mkdir(exist_ok=True)
        shutil.copy(source, target)


def _run(image, script):
    # pip gets this machine's settings, certificates and resolver, wherever those usually are.
    mounts = {path: (path, "ro") for path in ("/etc", "/opt", "/run") if os.path.isdir(path)}
    command = image.command(["sh", "-c", script], mounts, writable=True)
    done = subprocess.run(command, env={**os.environ, **image.env, "TMPDIR": "/tmp"}, capture_output=True, text=True)
    if "NewConnectionError" in done.stderr and done.returncode:
        pytest.skip("needs a package index for pip")
    assert done.returncode == 0, done.stdout + done.stderr
