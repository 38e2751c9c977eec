"""The manifests and the example chart, before a real API server. No kubelet runs, so nothing is started from them."""

import json
import re

import pytest
import yaml

from harness.cluster import Cluster
from harness.contrib import CONTRIB, ROOT, rendered, rendered_chart
from harness.sandbox import Sandbox

K8S = CONTRIB / "k8s"
EVICTING = "pools: {jobs: {runtime: resque, max_rss: 1GiB, evict: true}}"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("cluster")) as sandbox:
        yield Cluster(sandbox).kubectl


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


@pytest.mark.parametrize(
    ("render", "count"),
    [(lambda: rendered("evict"), 7), (rendered_chart, 2), (lambda: rendered_chart(config=EVICTING), 7)],
    ids=["kustomize with evict", "helm", "helm with evict"],
)
def test_so_are_the_chart_and_what_evict_needs(kubectl, render, count):
    things = render()
    everything = {"apiVersion": "v1", "kind": "List", "items": [*things.values(), pod_of(things["Deployment"])]}
    assert kubectl("create", "--dry-run=server", "-f-", given=everything).count("(server dry run)") == count + 1


def test_the_documented_patches_add_the_sidecar_to_a_deployment_and_keep_what_it_has(kubectl):
    deployment = yaml.safe_load((K8S / "deployment.yaml").read_text())
    deployment["metadata"]["name"] = "shop"
    spec = deployment["spec"]["template"]["spec"]
    security = spec["containers"][0]["securityContext"]
    spec["initContainers"] = [{"name": "migrate", "image": "shop", "securityContext": security}]
    command = spec["containers"][0]["command"]
    launcher = command.pop(0)
    kubectl("create", "-f-", given=deployment)
    patch = (K8S / "sidecar.yaml").read_text().replace("name: example", "name: shop")

    kubectl("patch", "deployment", "shop", "--patch", patch)
    [documented] = re.findall(r"-p '(.*)'", (ROOT / "docs/kubernetes.md").read_text())
    patched = json.loads(kubectl("patch", "deployment", "shop", "--type=json", "--patch", documented, "-o", "json"))
    spec = patched["spec"]["template"]["spec"]
    assert spec["shareProcessNamespace"]
    assert {container["name"] for container in spec["initContainers"]} == {"migrate", "watchdog", "watchdog-adapters"}
    [app] = spec["containers"]
    assert app["command"] == [launcher, *command]
    assert {variable["name"] for variable in app["env"]} == {"HOME", "WATCHDOG_COUNTER_DIR"}
    assert {mount["mountPath"] for mount in app["volumeMounts"]} == {"/tmp", "/run/watchdog", "/opt/watchdog"}
    assert "created" in kubectl("create", "--dry-run=server", "-f-", given=pod_of(patched))

    with pytest.raises(AssertionError, match="image: Required value"):
        kubectl("patch", "deployment", "shop", "--patch", patch.replace("name: app", "name: misspelt"))


def test_the_pod_monitor_finds_a_native_sidecar_that_has_no_readiness_probe():
    things = rendered("podmonitor")
    monitor, pod = things["PodMonitor"]["spec"], things["Deployment"]["spec"]["template"]
    sidecar = pod["spec"]["initContainers"][0]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] == sidecar["ports"][0]["name"]
    assert sidecar["restartPolicy"] == "Always"
    assert not sidecar.keys() & {"readinessProbe", "startupProbe"}


def test_without_evict_the_pod_has_no_api_access():
    things = rendered()
    assert things.keys() == {"ConfigMap", "Deployment"}
    assert "serviceAccountToken" not in json.dumps(things)


def test_the_prometheus_rule_has_the_shipped_alerts():
    alerts = yaml.safe_load((CONTRIB / "prometheus/alerts.yaml").read_text())
    assert rendered("prometheusrule")["PrometheusRule"]["spec"] == alerts, "copy alerts.yaml under `spec:`"
