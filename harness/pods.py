"""A pod made of namespaces, from the shipped spec. Its network has only loopback, and it sees no process outside."""

import ctypes
import os
import shlex
import subprocess
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import psutil
import pytest

from harness.contrib import rendered
from harness.programs import need_program
from harness.waiting import wait_for

_UNSHARE = ["unshare", "--pid", "--net", "--ipc", "--mount-proc", "--fork", "--kill-child"]


def need_namespaces():
    need_program("ip", "apt install iproute2")
    for name in ("unshare", "nsenter", "setpriv", "pivot_root"):
        need_program(name, "apt install util-linux")
    if os.geteuid() or subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs root, to make namespaces and change user")


def passes(container, probe):
    """Call it within `Pod.network`."""
    request = container[probe]["httpGet"]
    [port] = (port["containerPort"] for port in container["ports"] if port["name"] == request["port"])
    # An address other than 127.0.0.1 shows that it listens on all, as the kubelet needs.
    connection = HTTPConnection("127.0.0.2", port, timeout=60)
    with suppress(ConnectionError):
        connection.request("GET", request.get("path", "/"), headers={"Connection": "close"})
        return connection.getresponse().status == 200


class Pod:
    def __init__(self, sandbox, images, *extras):
        """`extras` are those of `rendered`."""
        things = rendered(*extras)
        spec = things["Deployment"]["spec"]["template"]["spec"]
        config_maps = {things["ConfigMap"]["metadata"]["name"]: things["ConfigMap"]["data"]}
        self.sandbox, self.spec, self.images = sandbox, spec, images
        self.volumes = {name: sandbox.folder / name for name in ["shm", *(v["name"] for v in spec["volumes"])]}
        for folder in self.volumes.values():
            folder.mkdir()
            folder.chmod(0o777)
        for volume in spec["volumes"]:
            for name, text in config_maps[volume["configMap"]["name"]].items() if "configMap" in volume else ():
                (self.volumes[volume["name"]] / name).write_text(text)
        # The volumes are mounted in the pause process's namespace, from which each container's is made.
        memory = ["shm", *(v["name"] for v in spec["volumes"] if v.get("emptyDir", {}).get("medium") == "Memory")]
        script = [f"mount -t tmpfs tmpfs {shlex.quote(str(self.volumes[name]))}" for name in memory]
        script += [f"{need_program('ip', '')} link set lo up", "echo up", "exec sleep 3600"]
        pause = sandbox.start([*_UNSHARE, "sh", "-ec", "\n".join(script)])
        wait_for(lambda: pause.log.read_text() == "up\n", pause.log.read_text)
        [self.pause] = psutil.Process(pause.pid).children()
        first = {container["name"]: container for container in spec["initContainers"]}
        self.sidecar = first["watchdog"]
        written = self.start(first["watchdog-adapters"])
        assert written.wait() == 0, written.log.read_text()

    def start(self, container):
        image = self.images[container["image"].rpartition("/")[2]]
        security = {**self.spec["securityContext"], **container["securityContext"]}
        assert security["capabilities"] == {"drop": ["ALL"]} and not security["allowPrivilegeEscalation"]
        mounts = {"/sys": ("/sys", "ro"), "/dev/shm": (self.volumes["shm"], "rw")}
        for mount in container["volumeMounts"]:
            mounts[mount["mountPath"]] = self.volumes[mount["name"]], "ro" if mount.get("readOnly") else "rw"
        env = {
            **image.env,
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            **{v["name"]: v["value"] for v in container.get("env", [])},
        }
        words = ["setpriv", f"--reuid={security['runAsUser']}", f"--regid={security['runAsGroup']}", "--clear-groups"]
        words += ["--no-new-privs", "--inh-caps=-all", "--bounding-set=-all"]
        words += ["env", "-i", *map("=".join, env.items()), *container.get("command", image.entrypoint)]
        words += container.get("args", [] if "command" in container else image.cmd)
        enter = ["nsenter", f"--target={self.pause.pid}", "--pid", "--net", "--ipc", "--mount"]
        enter += [] if self.spec.get("shareProcessNamespace") else ["unshare", "--pid", "--fork"]
        command = image.command(words, mounts, writable=not security["readOnlyRootFilesystem"])
        return self.sandbox.start([*enter, *command], {"PATH": "/usr/bin:/usr/sbin"})

    @contextmanager
    def network(self):
        """This thread, and those that it starts, use the pod's loopback."""

        def join(namespace):
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self.pause.pid}/ns/net") as pod:
            join(pod)
            try:
                yield
            finally:
                join(home)
