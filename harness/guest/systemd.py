"""Scenarios under systemd. Each has its servers in a slice of its own, and a watchdog in the shipped unit."""

import shutil

import yaml

from harness.contrib import CONTRIB, output
from harness.guest.scenario import INSIDE, Scenario, new_port

_UNITS = "/etc/systemd/system"
_SHIPPED_CONFIG = "/etc/watchdog-sidecar/watchdog.yaml"
# Without site packages, Python starts in a fraction of the time.
PYTHON = "/usr/bin/python3 -S"
ADAPTER = "--config=python:watchdog_sidecar.adapters.gunicorn"


def prepare(files, images):
    """The shell script that installs the product in the guest, as docs/systemd.md does."""
    shutil.copytree(CONTRIB / "systemd", files / "systemd")
    # One environment has both the watchdog and gunicorn.
    sidecar, example = (images[name].root for name in ("watchdog-sidecar", "watchdog-example"))
    output("cp", "--archive", sidecar / "venv", example)
    return """
        ln -s /mnt/images/watchdog-example/base /mnt/images/watchdog-example/venv /
        ln -s /venv /opt/watchdog-sidecar
        systemd-sysusers /mnt/systemd/sysusers.conf
        systemd-tmpfiles --create /mnt/systemd/tmpfiles.conf
        systemctl daemon-reload
        systemctl start dbus
    """


def prepare_with_swap(files, images):
    """Every unit may use it, unless its MemorySwapMax says otherwise."""
    return prepare(files, images) + "fallocate --length=600MiB /mnt/swap; mkswap /mnt/swap; swapon /mnt/swap"


def gunicorn(port, workers=3, options=ADAPTER):
    """The command that serves inside/leaks.py. A request may take a minute."""
    return f"/venv/bin/gunicorn --bind=127.0.0.1:{port} --workers={workers} --timeout=60 {options} leaks:app"


def config_path(name):
    return f"/etc/watchdog-sidecar/{name}.yaml"


def under_systemd(name, services, pools, limits=None, instances=("1", "2"), files=None, boot="systemd", **timeline):
    """
    `services` is {"web": the settings of NAME_web.service}. One whose name ends in @ is started once for each instance.
    `pools` go to the config of watchdog_NAME.service, which sees only this slice. With none, there is no watchdog.
    `limits` are the slice's settings, and `timeline` the remaining fields of `Scenario`.
    `boot` may also be "systemd_v1" for cgroup v1, or "systemd_swap" for a machine with swap.
    """
    files = {**(files or {}), f"{_UNITS}/{name}.slice": _unit_file({"Slice": limits or {}})}
    units = []
    for service, settings in services.items():
        files[f"{_UNITS}/{name}_{service}.service"] = _service_file(name, settings)
        units += [f"{name}_{service}{instance}" for instance in (instances if service.endswith("@") else [""])]

    port = new_port() if pools else None
    if pools:
        pools = {
            pool: {**keys, "match": {"cgroup": f"/{name}.slice/", **keys.get("match", {})}}
            for pool, keys in pools.items()
        }
        files[config_path(name)] = yaml.safe_dump({"listen": f"127.0.0.1:{port}", "pools": pools})
        shipped = (CONTRIB / "systemd/watchdog-sidecar.service").read_text()
        files[f"{_UNITS}/watchdog_{name}.service"] = shipped.replace(_SHIPPED_CONFIG, config_path(name))
    return Scenario(
        name=name,
        boot=boot,
        files=files,
        start_servers=f"systemctl start {' '.join(units)}",
        start_watchdog=f"systemctl start watchdog_{name}" if pools else "",
        stop=f"systemctl stop --no-block {name}.slice watchdog_{name}",
        watchdog_log=f"journalctl --quiet --output=cat _SYSTEMD_UNIT=watchdog_{name}.service",
        server_log=f"journalctl --quiet --output=short-monotonic --no-hostname --unit={' --unit='.join(units)}",
        cgroup=f"{name}.slice",
        watchdog_port=port,
        **timeline,
    )


def _service_file(name, settings):
    service = {"Slice": f"{name}.slice", "User": "www-data", "WorkingDirectory": INSIDE}
    service |= {"RuntimeDirectory": "%N", "Environment": "HOME=/run/%N"}  # for gunicorn's control socket
    unit = {key: value for key, value in settings.items() if key.startswith("StartLimit")}
    return _unit_file({"Unit": unit, "Service": service | {k: v for k, v in settings.items() if k not in unit}})


def _unit_file(sections):
    lines = []
    for section, settings in sections.items():
        lines += [f"[{section}]", *(f"{key}={value}" for key, value in settings.items())]
    return "\n".join(lines) + "\n"
