"""The library chart. test_kubernetes.py shows its output to an API server."""

import json
import shutil
import subprocess

import pytest
import yaml

from harness.contrib import CONTRIB, helm, rendered, rendered_chart

HELM = CONTRIB / "helm"
EVICTING = "defaults: {evict: true}\npools: {jobs: {runtime: resque, max_rss: 1GiB}}"


def test_lint_passes():
    assert "0 chart(s) failed" in helm("lint", "--strict", HELM / "watchdog-sidecar", HELM / "example")


def comparable(thing):
    """Without what must differ: the names of objects, and the order of lists whose items have names."""
    if isinstance(thing, dict):
        return {key: comparable(value) for key, value in thing.items()}
    if isinstance(thing, list):
        named = all(isinstance(item, dict) and "name" in item for item in thing)
        return comparable({item["name"]: item for item in thing}) if named else list(map(comparable, thing))
    return "watchdog-sidecar" if thing in ("example-watchdog", "example-watchdog.shop") else thing


@pytest.mark.parametrize("evict", [False, True])
def test_the_chart_gives_what_kustomize_gives(evict):
    kustomized = rendered("podmonitor", "prometheusrule", *(["evict"] if evict else []))
    if evict:
        kustomized["ConfigMap"]["data"]["watchdog.yaml"] = EVICTING
    charted = rendered_chart(podMonitor=True, prometheusRule=True, **({"config": EVICTING} if evict else {}))
    # Each release has a PodMonitor of its own, which must not find the pods of the others.
    kustomized["PodMonitor"]["spec"]["selector"] = kustomized["Deployment"]["spec"]["selector"]
    for thing in (*kustomized.values(), *charted.values()):
        del thing["metadata"]
    assert comparable(charted) == comparable(kustomized)


@pytest.fixture
def chart_of(tmp_path):
    """Makes a chart as a user would, with the library as a packaged dependency."""

    def make(*containers, **pod):
        chart = tmp_path / "shop"
        (chart / "templates").mkdir(parents=True)
        shutil.copy(HELM / "example/Chart.yaml", chart)
        helm("package", HELM / "watchdog-sidecar", "--destination", chart / "charts")
        shutil.copy(HELM / "example/values.yaml", chart)
        spec = {"selector": {"matchLabels": {"app": "shop"}}, "template": {"spec": {"containers": containers, **pod}}}
        deployment = yaml.safe_dump({"kind": "Deployment", "metadata": {"name": "shop"}, "spec": spec})
        template = '{{ include "watchdog-sidecar.add" (list . "shop") }}{{ define "shop" }}\n%s{{ end }}'
        (chart / "templates/shop.yaml").write_text(template % deployment)
        return chart

    return make


def test_what_the_chart_has_is_kept(chart_of):
    proxy, migrate = {"name": "proxy", "image": "nginx"}, {"name": "migrate", "image": "shop"}
    app = {"name": "jobs", "command": ["rake"], "args": ["resque:work"], "securityContext": {"runAsUser": 1000660000}}
    chart = chart_of(proxy, app, initContainers=[migrate], serviceAccountName="shop")
    more = {"env": [{"name": "TZ", "value": "UTC"}], "resources": {"limits": {"memory": "1Gi"}}}
    things = rendered_chart(chart, container="jobs", config=EVICTING, sidecar=more, budget={"enabled": False})
    pod = things["Deployment"]["spec"]["template"]["spec"]
    (sidecar, _, last), (first, jobs) = pod["initContainers"], pod["containers"]
    assert (first, last) == (proxy, migrate)
    assert jobs["command"] + jobs["args"] == ["/opt/watchdog/exec", "rake", "resque:work"]
    assert json.dumps(sidecar["securityContext"]["runAsUser"]) == "1000660000"
    assert {variable["name"] for variable in sidecar["env"]} == {"TZ", "POD_NAME", "WATCHDOG_COUNTER_DIR"}
    assert sidecar["resources"] == {"limits": {"memory": "1Gi"}, "requests": {"cpu": "10m", "memory": "48Mi"}}
    assert things["RoleBinding"]["subjects"] == [{"kind": "ServiceAccount", "name": "shop"}]
    assert "PodDisruptionBudget" not in things


@pytest.mark.parametrize(
    ("hook", "runs"), [({"exec": {"command": ["echo", "it's $1"]}}, "it's $1"), ({"sleep": {"seconds": 20}}, "20")]
)
def test_the_apps_own_pre_stop_hook_runs_first(chart_of, tmp_path, hook, runs):
    chart = chart_of({"name": "app", "command": ["app"], "lifecycle": {"preStop": hook}})
    [app] = rendered_chart(chart, config=EVICTING)["Deployment"]["spec"]["template"]["spec"]["containers"]
    (tmp_path / "sleep").symlink_to(shutil.which("echo"))
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "WATCHDOG_COUNTER_DIR": str(tmp_path)}
    assert subprocess.check_output(app["lifecycle"]["preStop"]["exec"]["command"], env=env, text=True) == f"{runs}\n5\n"


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({}, "container app has no `command`"),
        ({"container": "web"}, "no container named web"),
        ({"adapters": False, "image": ""}, "image is not set"),
        ({"config": ""}, "config is not set"),
        ({"config": "pools: ["}, "not valid YAML"),
        ({"config": {"pools": {"b": {"runtime": "rq"}, "a": {"runtime": "puma"}}}}, "order of its pools"),
    ],
)
def test_a_mistake_is_named(chart_of, values, said):
    with pytest.raises(AssertionError, match=said):
        rendered_chart(chart_of({"name": "app"}), **values)
