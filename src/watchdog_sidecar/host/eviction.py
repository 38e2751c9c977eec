"""Asks the Kubernetes API to evict the pod that the watchdog runs in. It blocks, so it runs off the loop."""

import json
import os
import ssl
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT = 10.0


def evict_own_pod(grace_seconds: int) -> str | None:
    """Returns why it was refused, or None."""
    try:
        host, port, pod = (
            os.environ[key] for key in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "POD_NAME")
        )
        # Read for each request, since the kubelet rotates the token.
        token, namespace = ((ACCOUNT / name).read_text().strip() for name in ("token", "namespace"))
        context = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        body = json.dumps(eviction | {"deleteOptions": {"gracePeriodSeconds": grace_seconds}})
        connection = HTTPSConnection(host, int(port), timeout=TIMEOUT, context=context)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        connection.request("POST", f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction", body, headers)
        reply = connection.getresponse()
        return None if reply.status in (200, 201) else f"the API server answered {reply.status} {reply.reason}"
    except KeyError as error:
        return f"{error} is not set"
    except (OSError, HTTPException, ValueError) as error:
        return str(error)
