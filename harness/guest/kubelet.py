"""
Scenarios as static pods, under a real kubelet, containerd and runc. There is no API server and no network plugin, so
pods share the guest's network, and a ConfigMap is a folder.
"""

import copy
import hashlib
import io
import json
import re
import shutil
import tarfile

from harness.contrib import CONDA_KUBERNETES, output, rendered
from harness.guest.cache import cached
from harness.guest.debian import take_from_package
from harness.guest.scenario import INSIDE, Scenario
from harness.programs import need_program

# Probes go to the node's address, which may not be a loopback one. The guest has no network card.
_NODE_ADDRESS = "192.0.2.1"
_READ_ONLY_PORT = 10255

_CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"  # overlayfs would need a kernel module
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "staticPodPath": "/etc/kubernetes/manifests",
    "fileCheckFrequency": "5s",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "address": "127.0.0.1",
    "readOnlyPort": _READ_ONLY_PORT,
    "resolvConf": "",
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    # Making the kubelet's own key would take most of its start.
    "tlsCertFile": "/mnt/kubelet/tls.pem",
    "tlsPrivateKeyFile": "/mnt/kubelet/tls.pem",
}


def shipped_pod(*extras):
    """The shipped Deployment's pod spec, and its ConfigMaps as {name: {file: text}}. `extras` are `rendered`'s."""
    things = rendered(*extras)
    config_map = things["ConfigMap"]
    return things["Deployment"]["spec"]["template"]["spec"], {config_map["metadata"]["name"]: config_map["data"]}


def in_a_pod(name, spec, config_maps, **timeline):
    """
    A container's image is the one that `run_guest` has under the last part of its name. The sidecar is the container,
    and has the port, named `watchdog`. Every container has the folder INSIDE. `timeline` is the rest of `Scenario`.
    """
    spec = copy.deepcopy(spec) | {"hostNetwork": True}
    files = {}
    for volume in spec["volumes"]:
        if source := volume.pop("configMap", None):
            folder = f"/etc/configmaps/{name}/{source['name']}"
            volume["hostPath"] = {"path": folder}
            files |= {f"{folder}/{file}": text for file, text in config_maps[source["name"]].items()}

    # Unpacking whole images would take minutes under emulation, so their bulk is mounted. See `_skeleton`.
    shared = {"usr": "/usr", "images": "/mnt/images", "inside": INSIDE}
    spec["volumes"] += [{"name": f"guest-{key}", "hostPath": {"path": path}} for key, path in shared.items()]
    mounts = [{"name": f"guest-{key}", "mountPath": path, "readOnly": True} for key, path in shared.items()]
    containers = {container["name"]: container for container in spec.get("initContainers", []) + spec["containers"]}
    for container in containers.values():
        container["image"] = f"localhost/{container['image'].rpartition('/')[2].partition(':')[0]}:latest"
        container["imagePullPolicy"] = "Never"
        container["volumeMounts"] = container.get("volumeMounts", []) + mounts
        # In a cluster the kubelet sets this, and programs tell by it that they are in a pod.
        container["env"] = [{"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"}, *container.get("env", [])]

    sidecar = containers["watchdog"]
    [port] = (port["containerPort"] for port in sidecar["ports"] if port["name"] == "watchdog")
    sidecar["args"] = [re.sub(r"(?<=--probe-port=)\d+", str(port), word) for word in sidecar["args"]]

    pod = name.replace("_", "-")
    manifest = f"{_KUBELET['staticPodPath']}/{pod}.json"
    files[manifest] = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod}, "spec": spec})
    logs = f"/var/log/pods/default_{pod}-guest_"  # the pod's uid comes next
    return Scenario(
        name=name,
        boot="kubelet",
        files=files,
        start_servers="",  # the kubelet finds the manifest
        start_watchdog="",
        stop=f"rm {manifest}",
        # 2026-01-01T00:00:00.0Z stderr F the line
        watchdog_log=f"cut -d ' ' -f 4- {logs}*/watchdog/*.log",
        server_log=f"tail -n 200 $(ls {logs}*/*/*.log | grep -v /watchdog/)",
        cgroup=f"$(find kubepods -type d -name pod$(echo {logs}* | cut -d _ -f 3))",
        watchdog_port=port,
        **timeline,
    )


def kubelet_page(path):
    """The shell command that prints one of the kubelet's pages, such as /pods."""
    request = f"GET {path} HTTP/1.0\\r\\n\\r\\n"
    return f"""bash -c 'exec 3<>/dev/tcp/127.0.0.1/{_READ_ONLY_PORT}; printf "{request}" >&3; sed "1,/^\\r$/d" <&3'"""


def prepare(files, images):
    """The shell script that makes the guest a node."""
    folder = files / "kubelet"
    folder.mkdir()
    shutil.copy(need_program("kubelet", CONDA_KUBERNETES), folder)
    (folder / "containerd.toml").write_text(_CONTAINERD)
    (folder / "kubelet.json").write_text(json.dumps(_KUBELET))
    openssl = need_program("openssl", "apt install openssl")
    key = ["-newkey", "ed25519", "-nodes", "-keyout", "-", "-subj", "/CN=guest", "-batch"]
    (folder / "tls.pem").write_text(output(openssl, "req", "-x509", *key))
    _write_archive(folder / "images.tar", images)
    return f"""
        echo guest >/proc/sys/kernel/hostname
        echo 127.0.0.1 localhost guest >/etc/hosts
        mount --mkdir --types tmpfs tmpfs /var/lib/containerd
        ip address add {_NODE_ADDRESS}/32 dev lo
        systemd-run --unit=node-containerd --service-type=notify -p Delegate=yes \
            containerd --config=/mnt/kubelet/containerd.toml
        ctr --namespace=k8s.io images import --snapshotter=native /mnt/kubelet/images.tar
        systemd-run --unit=node-kubelet \
            /mnt/kubelet/kubelet --config=/mnt/kubelet/kubelet.json --node-ip={_NODE_ADDRESS}
    """


def _write_archive(path, images):
    """What `docker save` would write."""
    pause = cached("pause", "catatonit", lambda f: take_from_package("catatonit", "usr/bin/catatonit", f / "pause"))
    parts = {"pause": (_tar({"pause": (pause / "pause").read_bytes()}), {"Entrypoint": ["/pause", "-P"]})}
    for name, image in images.items():
        env = ["=".join(pair) for pair in image.env.items()]
        settings = {"Env": env, "User": image.user, "Entrypoint": image.entrypoint, "Cmd": image.cmd}
        parts[name] = _skeleton(name, image.root), settings

    members, manifest = {}, []
    for name, (layer, settings) in parts.items():
        layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
        config = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": layers}
        members |= {f"{name}.tar": layer, f"{name}.json": json.dumps(config).encode()}
        manifest.append({"Config": f"{name}.json", "RepoTags": [f"localhost/{name}:latest"], "Layers": [f"{name}.tar"]})
    path.write_bytes(_tar({**members, "manifest.json": json.dumps(manifest).encode()}))


def _skeleton(name, root):
    """A layer of nothing but links, which lead to the image's files in /mnt/images."""
    links = {}
    for entry in root.iterdir():
        if entry.is_symlink():
            links[entry.name] = str(entry.readlink())
        elif entry.is_file() or any(entry.iterdir()):
            links[entry.name] = f"/mnt/images/{name}/{entry.name}"
    return _tar(links)


def _tar(members):
    """`members` is {name: a file's bytes, or a link's target}."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return data.getvalue()
