"""A worker that lingers beside its replacement keeps its memory. That must not bring on an OOM kill."""

import pytest

from guest_tests.common import POOL_LIMIT
from harness.guest.scenario import Request, new_port, stream
from harness.guest.systemd import ADAPTER, gunicorn, under_systemd

SECONDS = 60
UPLOAD = "/?upload=1"


def leak_beside_slow_uploads(name, pools):
    """It leaks 2 MiB a second. Every worker always has an upload that has long to go, so every drain drags on."""
    port = new_port()
    service = {"ExecStart": gunicorn(port, options=f"{ADAPTER} --threads=32"), "MemoryMax": "150M"}
    uploads = [Request(at, port, UPLOAD, upload_seconds=SECONDS - at) for at in range(0, SECONDS - 10, 2)]
    requests = uploads + stream(port, "/?heap=512", SECONDS)
    services = {"web": service | {"OOMPolicy": "continue"}}
    return under_systemd(name, services, pools, seconds=SECONDS, requests=requests)


@pytest.mark.scenario(
    leak_beside_slow_uploads("lingering", {"web": {"runtime": "gunicorn", "max_rss": "32MiB", **POOL_LIMIT}}),
    leak_beside_slow_uploads("lingering_alone", {}),
)
def test_lingering_under_a_tight_limit_causes_no_oom_kill(result, control):
    assert control.events["oom_kill"] > 0, "the limit is not tight"
    assert result.metric("watchdog_signals_total", signal="TTIN") > 0, "no worker lingered"
    assert result.events["oom_kill"] == 0
    # Where memory runs out, the lingering work is what has to give.
    assert [line for line in result.failed if not line.startswith(UPLOAD)] == []
