"""The shipped deployment files."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from harness.programs import need_program

ROOT = Path(__file__).parents[1]
CONTRIB = ROOT / "contrib"
CONDA_KUBERNETES = (
    "micromamba create -p DIR -c conda-forge etcd kubernetes-client kubernetes-helm kubernetes-server; "
    "add DIR/bin to PATH"
)


def output(*command, **options):
    """What a command that must succeed prints, on either stream."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def rendered(*extras):
    """The kustomization's objects, by kind. Each of `extras` names one of its lines that is commented out."""
    with tempfile.TemporaryDirectory() as scratch:
        file = shutil.copytree(CONTRIB / "k8s", Path(scratch, "k8s")) / "kustomization.yaml"
        lines = file.read_text().splitlines()
        chosen = (line.replace("# ", "", 1) if any(word in line for word in extras) else line for line in lines)
        file.write_text("\n".join(chosen))
        kubectl = need_program("kubectl", CONDA_KUBERNETES)
        return _by_kind(output(kubectl, "kustomize", "--kubeconfig=/dev/null", file.parent))


def helm(*words, given=None):
    """What it prints. Nothing of the user's own kubeconfig or Helm settings applies."""
    with tempfile.TemporaryDirectory() as home:
        command = [need_program("helm", CONDA_KUBERNETES), *words]
        done = subprocess.run(command, input=json.dumps(given), env={"HOME": home}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rendered_chart(chart=CONTRIB / "helm/example", **values):
    """A chart's objects, by kind. `values` are the library chart's."""
    words = "template", "example", chart, "--namespace=shop", "--values=-"
    return _by_kind(helm(*words, given={"watchdog-sidecar": values}))


def _by_kind(text):
    return {thing["kind"]: thing for thing in yaml.safe_load_all(text)}
