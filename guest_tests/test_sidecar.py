"""What the shipped pod does for an app whose image knows nothing of the watchdog."""

import json
import tempfile
from pathlib import Path

from guest_tests.common import assert_recycled_in_time, assert_unharmed, cases
from guest_tests.test_pod import on_other_ports, pod_status
from harness.certificates import make_certificate
from harness.guest.kubelet import in_a_pod, kubelet_page
from harness.guest.scenario import Request, stream

PACKAGE_IN_IMAGE = "find /mnt/images/watchdog-example -name 'watchdog*' -not -name watchdog-example"
# A lone worker in the middle of a long job.
WORKER = """
import signal
stops = signal.SIGQUIT, signal.SIGTERM
signal.pthread_sigmask(signal.SIG_BLOCK, stops)
while True:
    print("got", signal.sigwait(stops).name, flush=True)
"""
# Grants one eviction. With no API server, it is the removal of the manifest that makes the kubelet end the pod.
API = """
import os, socket, ssl, sys
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/etc/api.pem")
client, _ = tls.wrap_socket(socket.create_server(("127.0.0.1", int(sys.argv[1]))), server_side=True).accept()
print(client.recv().split()[1].decode(), client.recv().decode())
os.unlink("/etc/kubernetes/manifests/pod-evicted.json")
client.sendall(b"HTTP/1.1 201 Created\\r\\n\\r\\n")
"""


def uvicorn():
    """It finds its app only by the image's own PYTHONPATH. Without the adapter, its recycles would be held."""
    spec, app, config_maps, port = on_other_ports(pools={"web": {"runtime": "uvicorn", "max_rss": "80MiB"}})
    options = ["--host=0.0.0.0", f"--port={port}", "--workers=2", "--lifespan=off", "--no-access-log"]
    app["command"] = ["/opt/watchdog/exec", "uvicorn", *options, "example:asgi"]
    slow = [Request(at, port, upload_seconds=6) for at in range(0, 24, 2)]
    requests = slow + stream(port, "/leak", 24, per_second=1) + stream(port, "/", 40)
    return in_a_pod(
        "pod_uvicorn", spec, config_maps, seconds=40, requests=requests, commands={"package": (0, PACKAGE_IN_IMAGE)}
    )


def bad_config():
    spec, _, config_maps, port = on_other_ports()
    [files] = config_maps.values()
    files["watchdog.yaml"] = "pools:\n\tweb: [\n"
    probes = f"{kubelet_page('/metrics/probes')} | grep '^prober_probe_total.*\"watchdog\".*pod-bad-config'"
    commands = {"pods": (30, kubelet_page("/pods")), "probes": (30, probes)}
    return in_a_pod("pod_bad_config", spec, config_maps, seconds=30, requests=stream(port, "/", 30), commands=commands)


def evicted():
    pool = {"match": {"cmdline": "^python -c"}, "max_age": "10s", "stop": ["QUIT", "2m", "KILL"], "evict": True}
    spec, app, config_maps, port = on_other_ports("evict", pools={"jobs": pool})
    app["command"] = ["python", "-c", WORKER]
    del app["readinessProbe"]
    spec["terminationGracePeriodSeconds"] = 125  # what the eviction asks for
    with tempfile.TemporaryDirectory() as folder:
        certificate, key = (file.read_text() for file in make_certificate(Path(folder)))
    config_maps["account"] = {"token": "token", "namespace": "default", "ca.crt": certificate}
    spec["volumes"] = [volume for volume in spec["volumes"] if "projected" not in volume]
    spec["volumes"].append({"name": "watchdog-token", "configMap": {"name": "account"}})
    spec["initContainers"][0]["env"].append({"name": "KUBERNETES_SERVICE_PORT", "value": str(port)})
    commands = {"api": (0, f"timeout 30 python3 /etc/api.py {port}"), "hook": (35, "pgrep -f '^sh -c sleep 5'")}
    scenario = in_a_pod("pod_evicted", spec, config_maps, seconds=35, commands=commands)
    scenario.files |= {"/etc/api.py": API, "/etc/api.pem": certificate + key}
    return scenario


@cases(uvicorn())
def test_an_image_without_the_package_gets_its_adapter(result):
    assert result.commands["package"] == {"status": 0, "output": ""}
    assert_recycled_in_time(result)
    assert result.metric("watchdog_recycles_total", reason="rss") >= 2
    assert result.metric("watchdog_jobs_total") >= result.served


@cases(bad_config())
def test_with_a_bad_config_the_pod_still_serves(result):
    assert_unharmed(result)
    status = pod_status(result, "pod-bad-config")
    for container in status["initContainerStatuses"] + status["containerStatuses"]:
        assert container["ready"] and container["restartCount"] == 0
    assert 'result="successful"' in result.commands["probes"]["output"]
    assert "watchdog_config_last_reload_successful 0.0" in result.metrics
    assert "watching nothing until the config is fixed" in result.watchdog_log
    assert json.loads(result.status)["pools"] == []


@cases(evicted())
def test_an_evicted_worker_gets_its_own_signal_and_keeps_its_watchdog(result):
    assert '/pods/pod-evicted-guest/eviction {"apiVersion"' in result.commands["api"]["output"]
    assert '"gracePeriodSeconds": 125' in result.commands["api"]["output"]
    assert "got SIGQUIT" in result.server_log and "got SIGTERM" not in result.server_log
    assert result.commands["hook"]["status"] == 0, "the preStop hook still waits"
    assert result.metric("watchdog_recycles_total") == 1
