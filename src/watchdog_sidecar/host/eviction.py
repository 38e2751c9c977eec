"""Asks the Kubernetes API to evict the pod that the watchdog runs in. It blocks, so it runs off the loop."""

import json
import os
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from time import monotonic, sleep
from urllib.parse import quote

from watchdog_sidecar.config.model import Address, show_address
from watchdog_sidecar.host import pod
from watchdog_sidecar.messages.actions import TRAFFIC_GONE_AFTER, Evict
from watchdog_sidecar.messages.readings import Process

TIMEOUT = 10.0
# In counter_dir. The app's preStop hook waits for as long as this link leads to a process.
DRAINING_LINK = "draining"
_JSON = "application/json"
_LONGEST_REPLY = 64 * 1024
_LONGEST_QUOTE = 300


def evict_own_pod(order: Evict, counter_dir: str) -> str | None:
    """Returns why it was refused, or None."""
    # Make the link before the request, since the preStop hook may start before the API server's answer arrives.
    _hold_back_term(counter_dir, os.getpid() if order.drain_first else _held_for(order))
    refusal = pod.why_it_cannot_evict() or _ask(order.grace_seconds)
    if refusal:
        _hold_back_term(counter_dir, None)
    return refusal


def drain_before_term(
    order: Evict, counter_dir: str, ask: Callable[[Process], None], lives: Callable[[Process], bool]
) -> None:
    """After an eviction, drain the workers in `order.drain_first` before the pod gets TERM.

    The drain may take only half of the grace period, since the rest of the pod stops after it.
    """
    deadline = monotonic() + order.grace_seconds / 2
    sleep(TRAFFIC_GONE_AFTER)
    for worker in order.drain_first:
        ask(worker)
    while any(map(lives, order.drain_first)) and monotonic() < deadline:
        sleep(0.1)
    _hold_back_term(counter_dir, _held_for(order))


def _held_for(order: Evict) -> int | None:
    return order.answer_to.pid if order.hold_back_term else None


def _hold_back_term(counter_dir: str, while_pid_lives: int | None) -> None:
    link = Path(counter_dir, DRAINING_LINK)
    with suppress(OSError):
        link.unlink(missing_ok=True)
        if while_pid_lives:
            link.symlink_to(f"/proc/{while_pid_lives}")


def _ask(grace_seconds: int) -> str | None:
    name = os.environ["POD_NAME"]
    try:
        address = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
        # Read for each request, since the kubelet rotates them.
        token, namespace = ((pod.ACCOUNT / file).read_text("ascii").strip() for file in ("token", "namespace"))
        # Not the default context: from Python 3.13 on, that refuses the CAs of many older clusters.
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        trust.load_verify_locations(pod.ACCOUNT / "ca.crt")
    except (OSError, ValueError) as error:
        return f"cannot use KUBERNETES_SERVICE_PORT or the files in {pod.ACCOUNT}: {error}"
    if not token or not token.isprintable():  # the error of http.client would put it in the log
        return f"{pod.ACCOUNT / 'token'} does not hold a token. Mount the service account's token"
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}/eviction"
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": {"gracePeriodSeconds": grace_seconds},
    }
    server = f"the API server at {show_address(address)}"
    try:
        refused = _post(address, trust, token, path, json.dumps(eviction))
    except TimeoutError:
        return f"{server} did not answer within {TIMEOUT:.0f}s. Does a NetworkPolicy keep the pod from it?"
    except ssl.SSLCertVerificationError as error:
        return f"the certificate of {server} does not fit {pod.ACCOUNT / 'ca.crt'}: {error.verify_message}"
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        return f"cannot reach {server}: {cause}. Is it down, or does a NetworkPolicy keep the pod from it?"
    return _explain(*refused, name) if refused else None


def _post(address: Address, trust: ssl.SSLContext, token: str, path: str, body: str) -> tuple[int, bytes] | None:
    """Send the request. Returns the status and body of a refusal, or None on success."""
    deadline = monotonic() + TIMEOUT
    with closing(HTTPSConnection(*address, timeout=TIMEOUT, context=trust)) as connection:
        connection.connect()
        # The socket's own time-out starts anew with each byte, so it never ends an answer that trickles.
        timer = threading.Timer(deadline - monotonic(), _hang_up, [connection.sock])
        timer.start()
        try:
            connection.request("POST", path, body, {"Authorization": f"Bearer {token}", "Content-Type": _JSON})
            with connection.getresponse() as reply:
                return None if reply.status in (200, 201) else (reply.status, reply.read(_LONGEST_REPLY))
        except (OSError, HTTPException):
            if monotonic() >= deadline:
                raise TimeoutError from None
            raise
        finally:
            timer.cancel()


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # TLS's own `shutdown` is not safe from another thread


def _explain(status: int, body: bytes, name: str) -> str:
    try:
        message = str(json.loads(body)["message"])
    except (ValueError, LookupError, TypeError, RecursionError):  # the answer of a proxy, say
        message = body.decode(errors="replace")
    answer = f"{status}: {' '.join(message.split())[:_LONGEST_QUOTE]}"
    if "disruption budget" in message.lower():
        return "its PodDisruptionBudget allows no more pods down. If that lasts, see `kubectl describe pdb`"
    if "ValidatingAdmissionPolicy" in message or "admission webhook" in message:
        return f"an admission policy forbids it ({answer}). Check that POD_NAME, {name}, is this pod's name"
    if status == 401:
        return "the API server refuses the token. It has expired, or its pod or service account is gone"
    if status == 403:
        return f"RBAC forbids it ({answer}). Bind the pod's service account to a Role that may create pods/eviction"
    if status == 404:
        return f"there is no pod {name}. It has been deleted, or POD_NAME is not this pod's name"
    return f"the API server answered {answer}"
