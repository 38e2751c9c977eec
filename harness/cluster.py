"""A real Kubernetes control plane on loopback, with no kubelet."""

import json
import secrets
import ssl
from contextlib import suppress
from http.client import HTTPSConnection

from harness.contrib import CONDA_KUBERNETES, output
from harness.namespaces import unshare
from harness.programs import need_program
from harness.sandbox import free_port
from harness.waiting import wait_for

PODS = "/api/v1/namespaces/shop/pods"


def as_in_a_pod(account, name, host, port):
    """A command prefix. In a mount namespace, the folder `account` is where a pod has its service account's files."""
    script = 'mount -t tmpfs tmpfs /var/run; mkdir -p $0; ln -s $1 $0/serviceaccount; shift; exec env "$@"'
    variables = f"POD_NAME={name}", f"KUBERNETES_SERVICE_HOST={host}", f"KUBERNETES_SERVICE_PORT={port}"
    return [*unshare("--mount"), "sh", "-ec", script, "/var/run/secrets/kubernetes.io", account, *variables]


def write_account(folder, token, certificate):
    folder.mkdir(exist_ok=True)
    for name, text in {"token": token, "namespace": "shop", "ca.crt": certificate.read_text()}.items():
        (folder / name).write_text(text)
    return folder


class Cluster:
    """It has RBAC, and the namespace `shop`, which enforces the `restricted` profile."""

    def __init__(self, sandbox):
        self.sandbox, self.port, self._token = sandbox, free_port(), secrets.token_hex()
        self.certificate = sandbox.folder / "certs/apiserver.crt"
        address = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.certificate)}
        settings = {
            "clusters": [{"name": "test", "cluster": address}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin", "namespace": "shop"}}],
            "current-context": "test",
        }
        self._kubeconfig = sandbox.write("kubeconfig", json.dumps(settings))
        server = self._start_api_server()

        def ready():
            assert server.poll() is None, server.log.read_text()
            with suppress(OSError):
                return self.open("GET", "/readyz").status == 200

        wait_for(ready, lambda: server.log.read_text()[-2000:], 240)
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": "shop", "labels": labels}})
        self.kubectl("create", "serviceaccount", "default")

    def kubectl(self, *words, given=None):
        """A warning is a failure. Nothing of the user's own kubeconfig or proxy applies."""
        command = need_program("kubectl", CONDA_KUBERNETES), f"--kubeconfig={self._kubeconfig}", "--warnings-as-errors"
        return output(*command, *words, input=json.dumps(given), env={"HOME": str(self.sandbox.folder)})

    def open(self, method, path, body=None, token=None):
        """The response. This is much quicker than kubectl."""
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(self.certificate)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token or self._token}", "Content-Type": kind, "Connection": "close"}
        connection = HTTPSConnection("127.0.0.1", self.port, timeout=120, context=trust)
        connection.request(method, path, body and json.dumps(body), headers)
        return connection.getresponse()

    def call(self, method, path, body=None):
        with self.open(method, path, body) as reply:
            assert reply.status < 300, reply.read()
            return json.load(reply)

    def token_of(self, pod):
        """As the kubelet asks for one."""
        bound = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
        path = f"/api/v1/namespaces/shop/serviceaccounts/{pod['spec']['serviceAccountName']}/token"
        return self.call("POST", path, {"spec": {"boundObjectRef": bound}})["status"]["token"]

    def start_controllers(self):
        flags = {"kubeconfig": self._kubeconfig, "controllers": "deployment,replicaset,disruption"}
        self._start("kube-controller-manager", {**flags, "leader-elect": "false", "secure-port": 0})

    def _start(self, program, flags):
        words = (f"--{name}={value}" for name, value in flags.items())
        return self.sandbox.start([need_program(program, CONDA_KUBERNETES), *words])

    def _start_api_server(self):
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        openssl = need_program("openssl", "apt install openssl")
        output(openssl, "genrsa", "-out", self.sandbox.folder / "accounts.key", "2048")
        self.sandbox.write("tokens.csv", f"{self._token},admin,admin,system:masters\n")
        urls = {"listen-client-urls": store, "advertise-client-urls": store, "listen-peer-urls": peer}
        self._start("etcd", {**urls, "unsafe-no-fsync": "true"})
        return self._start(
            "kube-apiserver",
            {
                "etcd-servers": store,
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "endpoint-reconciler-type": "none",
                "secure-port": self.port,
                "cert-dir": "certs",
                "token-auth-file": "tokens.csv",
                "authorization-mode": "RBAC",
                "service-account-issuer": "test",
                "service-account-key-file": "accounts.key",
                "service-account-signing-key-file": "accounts.key",
            },
        )
