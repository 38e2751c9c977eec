"""The shipped pod, under a real kubelet. Each request for /leak keeps 10 MiB."""

import json
import re

import yaml

from guest_tests.common import assert_recycled_in_time, cases, log_after_start, lone_pool
from harness.guest.kubelet import in_a_pod, kubelet_page, shipped_pod
from harness.guest.scenario import INSIDE, Request, new_port, stream


def unchanged():
    # Two workers are kept busy, so that the third takes all the leaks, and passes max_rss.
    busy = [Request(at, 8000, upload_seconds=20) for at in (0, 0.5)]
    return in_a_pod(
        "shipped_pod",
        *shipped_pod(),
        seconds=30,
        requests=busy + stream(8000, "/leak", 14, start=1, per_second=2) + stream(8000, "/", 30, start=14),
        commands={
            "pods": (30, kubelet_page("/pods")),
            "probes": (30, f"{kubelet_page('/metrics/probes')} | grep ^prober_probe_total | grep shipped-pod"),
            "sidecars": (30, "pgrep -x watchdog | xargs -I PID grep -E '^(Seccomp|CapEff|Uid):' /proc/PID/status"),
        },
    )


def on_other_ports(*extras, **config):
    """The shipped spec, its app's container, its ConfigMaps and the app's port. `config` replaces top-level keys."""
    spec, config_maps = shipped_pod(*extras)
    sidecar, [app] = spec["initContainers"][0], spec["containers"]
    sidecar["ports"][0]["containerPort"] = listen = new_port()
    app["ports"][0]["containerPort"] = port = new_port()
    app["resources"]["requests"]["memory"] = "64Mi"  # or the kubelet would admit only two pods
    app["command"] = [word.replace(":8000", f":{port}") for word in app["command"]]
    [files] = config_maps.values()
    files["watchdog.yaml"] = yaml.safe_dump(
        yaml.safe_load(files["watchdog.yaml"]) | {"listen": f"0.0.0.0:{listen}", **config}
    )
    return spec, app, config_maps, port


def slow_drain():
    """The shipped config, in a container so small that max_pool_memory acts before max_rss."""
    spec, app, config_maps, port = on_other_ports()
    app["resources"] = {"limits": {"memory": "240Mi"}}
    # One worker takes 100 MiB while the others are busy, and then a slow request. Then the others leak 10 MiB a second.
    requests = [Request(at, port, upload_seconds=5) for at in (0, 0.5)]
    requests += stream(port, "/leak", 3.5, start=1)
    requests += [Request(4, port, upload_seconds=26), *stream(port, "/leak", 30, start=6, per_second=1)]
    return in_a_pod("pod_slow_drain", spec, config_maps, seconds=35, requests=requests)


def pod_level_limit():
    """Only the pod has a limit. A second container holds a third of it, so the app's alone never gets to 85%."""
    spec, app, config_maps, port = on_other_ports()
    spec["resources"], app["resources"] = {"limits": {"memory": "400Mi"}}, {}
    holder = {"command": ["/usr/bin/python3", "-S", "leaks.py", "heap=133000"], "workingDir": INSIDE}
    spec["containers"].append({"name": "cache", "image": app["image"], **holder})
    requests = stream(port, "/leak", 30, per_second=1)
    return in_a_pod("pod_level_limit", spec, config_maps, seconds=35, requests=requests)


def crash_loop():
    """The kubelet restarts a container at once the first time, and after 10 and then 20 s the next."""
    spec, app, config_maps, _ = on_other_ports(pools={"jobs": lone_pool({"max_rss": "14MiB", "boot_time": "2s"})})
    app["command"] = ["/usr/bin/python3", "-S", "leaks.py", "heap=512&every=0.5"]
    app["workingDir"] = INSIDE
    del app["readinessProbe"]
    return in_a_pod("pod_crash_loop", spec, config_maps, seconds=35, commands={"pods": (35, kubelet_page("/pods"))})


def pod_status(result, name):
    pods = json.loads(result.commands["pods"]["output"])["items"]
    [status] = (pod["status"] for pod in pods if pod["metadata"]["name"].startswith(name))
    return status


SHIPPED = unchanged()


@cases(SHIPPED)
def test_the_shipped_pod_recycles_a_worker(result):
    assert_recycled_in_time(result)
    assert result.metric("watchdog_recycles_total", reason="rss") == 1
    assert result.metric("watchdog_jobs_total") > 0
    assert result.metric("watchdog_errors_total") == 0


@cases(SHIPPED)
def test_the_shipped_pod_is_ready_and_confined(result):
    status = pod_status(result, "shipped-pod")
    for container in status["initContainerStatuses"] + status["containerStatuses"]:
        assert container["ready"] and container["restartCount"] == 0
    assert re.search('container="watchdog".*"Liveness",result="successful"', result.commands["probes"]["output"])
    assert set(result.commands["sidecars"]["output"].splitlines()) == {
        "Uid:\t10001\t10001\t10001\t10001",
        "CapEff:\t0000000000000000",
        "Seccomp:\t2",
    }


@cases(slow_drain())
def test_a_slow_request_does_not_cost_the_container(result):
    assert_recycled_in_time(result)


@cases(pod_level_limit())
def test_a_limit_on_the_pod_is_shared_with_its_other_containers(result):
    assert_recycled_in_time(result)
    assert result.metric("watchdog_recycles_total", reason="pool_memory") >= 1


@cases(crash_loop())
def test_the_kubelets_back_off_is_named(result):
    [app] = pod_status(result, "pod-crash-loop")["containerStatuses"]
    assert app["restartCount"] >= 1
    assert result.metric("watchdog_recycles_total") >= 2
    assert re.search("kubelet|CrashLoopBackOff", result.watchdog_log)
    assert "Restart=always" not in result.watchdog_log
    assert "shareProcessNamespace" not in log_after_start(result)
