"""Today's source, installed as the shipped Dockerfile installs it."""

import pickle
import shutil
from dataclasses import replace

from harness.contrib import CONTRIB, ROOT, output
from harness.guest.cache import cached
from harness.images import build_images

_SOURCE = ROOT / "src/watchdog_sidecar"


def product_images(folder):
    """The shipped images by name, copied to `folder`. pip runs only when more than the source has changed."""
    recipe = [ROOT / "pyproject.toml", ROOT / "harness/images.py", *sorted(CONTRIB.glob("k8s/Dockerfile*"))]
    built = cached("images", [file.read_text() for file in recipe], _build)
    images = {}
    for name, image in pickle.loads((built / "images.pickle").read_bytes()).items():
        shutil.copytree(built / image.root.name, folder / name, symlinks=True)
        images[name] = replace(image, root=folder / name)
        for package in (folder / name).glob("venv/lib/*/site-packages/watchdog_sidecar"):
            _refresh(package)
    return images


def _build(folder):
    (folder / "images.pickle").write_bytes(pickle.dumps(build_images(folder)))


def _refresh(package):
    for old in [*package.rglob("*.py"), *package.rglob("*.pyc")]:
        old.unlink()
    shutil.copytree(_SOURCE, package, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    compile_for_guest(package)


def compile_for_guest(folder):
    """Compiling is slow under emulation. The guest's Python is Debian's, as this one is."""
    output("/usr/bin/python3", "-m", "compileall", "-q", folder)
