"""What the sidecar uses in the shipped pod, while its app leaks and it is scraped and probed. Needs root."""

import argparse
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import psutil

from benchmarks.isolation import isolate
from harness.api_stand_in import StandIn, answering
from harness.http_load import HttpLoad
from harness.images import build_images
from harness.pods import Pod, passes
from harness.sandbox import Sandbox
from harness.waiting import wait_for

SCRAPE_EVERY = 15


def refuse_evictions(pod):
    """Call it within `Pod.network`. The sidecar then asks again every few seconds, which is the most that it does."""
    api = StandIn(pod.sandbox.folder, answering(429, '{"message": "it would violate the disruption budget"}'))
    pod.volumes["watchdog-token"] = api.account
    variables = {"WATCHDOG_COUNTER_DIR": "/run/watchdog", "POD_NAME": "example", "KUBERNETES_SERVICE_PORT": api.port}
    pod.sidecar["env"] = [{"name": name, "value": str(value)} for name, value in variables.items()]
    config = pod.volumes["watchdog-config"] / "watchdog.yaml"
    config.write_text(f"{config.read_text()}defaults: {{evict: true}}\n")
    return api


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scrapes", type=int, default=6, help=f"{SCRAPE_EVERY} seconds apart")
    parser.add_argument("--evict", action="store_true", help="with `evict: true`, and a budget that allows none")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox:
        pod = Pod(sandbox, build_images(Path(folder)), *(["evict"] if options.evict else []))
        sidecar, [app] = pod.sidecar, pod.spec["containers"]
        with pod.network():
            api = refuse_evictions(pod) if options.evict else None
            container = pod.start(sidecar)
            pod.start(app)
            wait_for(lambda: passes(sidecar, "livenessProbe") and passes(app, "readinessProbe"))
            [watchdog] = psutil.Process(container.pid).children()
            cpu, started = sum(watchdog.cpu_times()[:2]), time.monotonic()
            with HttpLoad(8000, clients=1, paths=["/"] * 99 + ["/leak"]) as load:
                for _ in range(options.scrapes):
                    time.sleep(SCRAPE_EVERY)
                    assert passes(sidecar, "livenessProbe")
                    scrape = HTTPConnection("127.0.0.1", 10393)
                    scrape.request("GET", "/metrics")
                    scrape.getresponse().read()
            millicores = 1000 * (sum(watchdog.cpu_times()[:2]) - cpu) / (time.monotonic() - started)
        recycles = container.log.read_text().count('"event": "recycled"')
        print(f"{watchdog.memory_info().rss / 2**20:.0f} MiB RSS, {millicores:.1f} millicores")
        print(f"{recycles} recycles; {len(api.requests) if api else 0} evictions asked for; requests: {load}")


if __name__ == "__main__":
    isolate()
    main()
