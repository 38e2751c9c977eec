"""The manifests, before a real API server. No kubelet runs, so nothing is started from them."""

import json
import secrets
import shutil
import subprocess

import pytest
import yaml

from harness.contrib import CONDA_KUBERNETES, CONTRIB, output, rendered
from harness.programs import need_program
from harness.sandbox import Sandbox, free_port
from harness.waiting import wait_for

K8S = CONTRIB / "k8s"


def start_api_server(sandbox, token):
    etcd, server = (need_program(name, CONDA_KUBERNETES) for name in ("etcd", "kube-apiserver"))
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    output(need_program("openssl", "apt install openssl"), "genrsa", "-out", sandbox.folder / "accounts.key", "2048")
    sandbox.write("tokens.csv", f"{token},admin,admin,system:masters\n")

    def start(program, flags):
        return sandbox.start([program, *(f"--{name}={value}" for name, value in flags.items())])

    start(
        etcd,
        {
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": peer,
            "unsafe-no-fsync": "true",
        },
    )
    return port, start(
        server,
        {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": "certs",
            "token-auth-file": "tokens.csv",
            "service-account-issuer": "test",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
        },
    )


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl in a namespace that enforces the `restricted` profile. A warning is a failure."""
    program, token = need_program("kubectl", CONDA_KUBERNETES), secrets.token_hex()
    with Sandbox(tmp_path_factory.mktemp("cluster")) as sandbox:
        port, server = start_api_server(sandbox, token)
        command = [program, f"--server=https://127.0.0.1:{port}", f"--token={token}", "--namespace=shop"]
        command += [f"--certificate-authority={sandbox.folder}/certs/apiserver.crt", "--warnings-as-errors"]
        # Nothing of the user's own kubeconfig or proxy applies.
        env = {"HOME": str(sandbox.folder)}

        def run(*words, given=None):
            return output(*command, *words, input=json.dumps(given), env=env)

        def ready():
            assert server.poll() is None, server.log.read_text()
            return not subprocess.run([*command, "get", "--raw=/readyz"], env=env, capture_output=True).returncode

        wait_for(ready, lambda: server.log.read_text()[-2000:], 240)
        run("create", "namespace", "shop")
        run("label", "namespace", "shop", *(f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn")))
        run("create", "serviceaccount", "default")
        yield run


def pod_of(deployment):
    template = deployment["spec"]["template"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "example"}, "spec": template["spec"]}


def test_the_manifests_and_their_pod_are_accepted_as_restricted(kubectl):
    assert kubectl("apply", "--dry-run=server", "-k", K8S).count("(server dry run)") == 2
    pod = pod_of(rendered()["Deployment"])
    assert "pod/example created" in kubectl("create", "--dry-run=server", "-f-", given=pod)

    del pod["spec"]["initContainers"][0]["securityContext"]["capabilities"]
    with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
        kubectl("create", "--dry-run=server", "-f-", given=pod)


def test_one_patch_adds_the_sidecar_to_a_deployment_and_keeps_what_it_has(kubectl):
    deployment = yaml.safe_load((K8S / "deployment.yaml").read_text())
    deployment["metadata"]["name"] = "shop"
    spec = deployment["spec"]["template"]["spec"]
    security = spec["containers"][0]["securityContext"]
    spec["initContainers"] = [{"name": "migrate", "image": "shop", "securityContext": security}]
    kubectl("create", "-f-", given=deployment)
    patch = (K8S / "sidecar.yaml").read_text().replace("name: example", "name: shop")

    patched = json.loads(kubectl("patch", "deployment", "shop", "--patch", patch, "-o", "json"))
    spec = patched["spec"]["template"]["spec"]
    assert spec["shareProcessNamespace"]
    assert {container["name"] for container in spec["initContainers"]} == {"migrate", "watchdog"}
    [app] = spec["containers"]
    assert {variable["name"] for variable in app["env"]} == {"HOME", "WATCHDOG_COUNTER_DIR"}
    assert {mount["mountPath"] for mount in app["volumeMounts"]} == {"/tmp", "/run/watchdog"}
    assert "created" in kubectl("create", "--dry-run=server", "-f-", given=pod_of(patched))

    with pytest.raises(AssertionError, match="image: Required value"):
        kubectl("patch", "deployment", "shop", "--patch", patch.replace("name: app", "name: misspelt"))


def test_the_pod_monitor_finds_a_native_sidecar_that_has_no_readiness_probe(tmp_path):
    file = shutil.copytree(K8S, tmp_path / "k8s") / "kustomization.yaml"
    file.write_text(file.read_text().replace("# - podmonitor", "- podmonitor"))
    things = rendered(file.parent)
    monitor, pod = things["PodMonitor"]["spec"], things["Deployment"]["spec"]["template"]
    [sidecar] = pod["spec"]["initContainers"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] == sidecar["ports"][0]["name"]
    assert sidecar["restartPolicy"] == "Always"
    assert not sidecar.keys() & {"readinessProbe", "startupProbe"}
