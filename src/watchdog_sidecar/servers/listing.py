"""What `watchdog ps` shows without a config: the usual listing, with the pool names that `init` would choose."""

from typing import Any

from watchdog_sidecar.report.listing import process_row
from watchdog_sidecar.servers.apps import App
from watchdog_sidecar.servers.obstacles import obstacle, verdict


def list_apps(apps: list[App]) -> dict[str, Any]:
    return {"pools": list(map(_app, apps))}


def _app(app: App) -> dict[str, Any]:
    relatives = {view.pid: view for one in app.found for view in (*one.relatives, *one.descendants)}
    rows = {pid: process_row(view) for pid, view in relatives.items()}
    for one in app.found:
        rows[one.view.pid] = process_row(one.view) | {"uss": one.smaps.uss if one.smaps else None}
    processes = [rows[pid] for pid in sorted(rows)]
    about = {"name": app.name, "runtime": app.runtime.name, "obstacle": obstacle(app), "verdict": verdict(app)}
    return about | {"processes": processes}
