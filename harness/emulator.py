"""Google's Pub/Sub emulator, on loopback."""

import json
import os
import shutil
import uuid
from base64 import b64decode, b64encode
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from harness.programs import UNINSTALLABLE
from harness.sandbox import free_port, listening
from harness.waiting import wait_for

PROJECT = "test-project"
_PROGRAM = "cloud-pubsub-emulator"


def find_emulator():
    places = [os.environ.get("CLOUD_PUBSUB_EMULATOR"), _PROGRAM]
    if gcloud := shutil.which("gcloud"):
        places.append(Path(gcloud).resolve().parents[1] / "platform/pubsub-emulator/bin" / _PROGRAM)
    for place in filter(None, places):
        if program := shutil.which(place):
            return program
    pytest.skip(
        f"needs the Pub/Sub emulator {UNINSTALLABLE}: gcloud components install pubsub-emulator, "
        f"or set CLOUD_PUBSUB_EMULATOR to the path of {_PROGRAM}"
    )


def client_env(port):
    """Without these a client looks for credentials, and talks to Google."""
    return {"PUBSUB_EMULATOR_HOST": f"127.0.0.1:{port}", "NO_GCE_CHECK": "true", "no_grpc_proxy": "127.0.0.1"}


class Emulator:
    """Spoken to over HTTP, since gRPC's threads would upset the tests that fork."""

    def __init__(self, sandbox):
        self.port = free_port()
        self.env = client_env(self.port)
        command = [find_emulator(), "--host=127.0.0.1", f"--port={self.port}"]
        process = sandbox.start(command, env={"JAVA_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"})
        wait_for(lambda: listening(self.port) or process.poll() is not None, "the emulator", 120)
        assert process.poll() is None, process.log.read_text()

    def call(self, method, path, **body):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, f"/v1/{path}", json.dumps(body), {"Content-Type": "application/json"})
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            return json.load(reply)


class Subscription:
    """A new topic with one subscription. `settings` are fields of Pub/Sub's Subscription."""

    def __init__(self, emulator, **settings):
        self.emulator = emulator
        self.name = f"s{uuid.uuid4().hex[:12]}"
        self.topic = f"projects/{PROJECT}/topics/{self.name}"
        self.path = f"projects/{PROJECT}/subscriptions/{self.name}"
        emulator.call("PUT", self.topic)
        emulator.call("PUT", self.path, topic=self.topic, **settings)

    def publish(self, *payloads, **fields):
        """A payload is bytes, or a value whose text is the data. Returns the messages' ids."""
        payloads = [data if isinstance(data, bytes) else str(data).encode() for data in payloads]
        messages = [{"data": b64encode(data).decode(), **fields} for data in payloads]
        return self.emulator.call("POST", f"{self.topic}:publish", messages=messages)["messageIds"]

    def lease(self):
        """Pull the messages that nobody holds a lease on."""
        reply = self.emulator.call("POST", f"{self.path}:pull", maxMessages=1000, returnImmediately=True)
        return reply.get("receivedMessages", [])

    def take(self):
        """Ack the messages that nobody holds a lease on, and return their data, sorted."""
        if deliveries := self.lease():
            self.emulator.call("POST", f"{self.path}:acknowledge", ackIds=[d["ackId"] for d in deliveries])
        return sorted(b64decode(delivery["message"].get("data", "")).decode() for delivery in deliveries)

    def expire_leases(self):
        """Saves waiting for them. The emulator's ack ids end in a count of all its deliveries."""
        probe = Subscription(self.emulator)
        probe.publish("probe")
        deliveries = int(probe.lease()[0]["ackId"].rpartition(":")[2])
        for first in range(0, deliveries, 1000):
            ack_ids = [f"{self.path}:{number}" for number in range(first, min(first + 1000, deliveries))]
            self.emulator.call("POST", f"{self.path}:modifyAckDeadline", ackIds=ack_ids, ackDeadlineSeconds=0)

    def unacked(self):
        self.expire_leases()
        return self.take()
