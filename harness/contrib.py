"""The shipped deployment files."""

import subprocess
from pathlib import Path

import yaml

from harness.programs import need_program

ROOT = Path(__file__).parents[1]
CONTRIB = ROOT / "contrib"
CONDA_KUBERNETES = (
    "micromamba create -p DIR -c conda-forge etcd kubernetes-client kubernetes-server; add DIR/bin to PATH"
)


def output(*command, **options):
    """What a command that must succeed prints, on either stream."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def rendered(folder=CONTRIB / "k8s"):
    """The kustomization's objects, by kind."""
    text = output(need_program("kubectl", CONDA_KUBERNETES), "kustomize", "--kubeconfig=/dev/null", folder)
    return {thing["kind"]: thing for thing in yaml.safe_load_all(text)}
