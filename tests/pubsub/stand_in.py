"""A Pub/Sub service on loopback that keeps leases, and misbehaves as the emulator never does.

Run it with a port, and its settings as JSON. It has its own process since gRPC's threads would upset the tests
that fork. A message's id is its data. Each line of the file `events` is one thing that happened to a message.

A test steers it with files: no message is delivered while `empty` exists, and the fault `wait` lasts as long as `held`.
"""

import itertools
import json
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import grpc
from google import pubsub_v1 as api
from google.protobuf.empty_pb2 import Empty
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_status import rpc_status

INVALID = "PERMANENT_FAILURE_INVALID_ACK_ID"
TRANSIENT = "TRANSIENT_FAILURE_UNORDERED_ACK_ID"
RANDOM_FAULTS = ["hang", "delay", "lost reply", "UNAVAILABLE", "INTERNAL", "PERMISSION_DENIED", "UNAUTHENTICATED"]


@dataclass
class Service:
    messages: list
    deadline: int = 4
    readable: bool = True
    exactly_once: bool = False  # ack ids then expire with their leases
    dead_letter: bool = False
    tls: bool = False  # with the files `key.pem` and `cert.pem`
    # Each has a `call` and a `fault`, and may be limited to one `message`, some `times` or `while` a file exists.
    rules: list = field(default_factory=list)
    # With a seed, spells in which most calls go wrong take turns with calm ones, from the file `storm` to `calm`.
    seed: int | None = None
    spell: float = 0

    def __post_init__(self):
        self.lock = threading.RLock()
        self.lease_ends = dict.fromkeys(self.messages, 0)
        self.deliveries = dict.fromkeys(self.messages, 0)
        self.random = random.Random(self.seed)
        self.spell_ends = 0

    def note(self, *words):
        with self.lock, open("events", "a") as events:
            print(*words, file=events)

    def bring_spells(self):
        lengths = random.Random(self.seed)
        while not Path("storm").exists():
            time.sleep(0.02)
        while not Path("calm").exists():
            length = lengths.uniform(0.5, 1) * self.spell
            self.spell_ends = time.monotonic() + length
            time.sleep(length + 1.5)

    def fault(self, call, message=None):
        with self.lock:
            for rule in self.rules:
                applies = (rule["call"], rule.get("message")) == (call, message)
                if applies and rule.setdefault("times", -1) and Path(rule.get("while", ".")).exists():
                    rule["times"] -= 1
                    self.note("fault", call, rule["fault"])
                    return rule["fault"]
            if time.monotonic() < self.spell_ends and self.random.random() < (0.3 if message else 0.8):
                fault = TRANSIENT if message else self.random.choice(RANDOM_FAULTS)
                self.note("fault", call, fault)
                return fault
        return None

    def serve(self, call, request, context):
        fault = self.fault(call)
        if fault == "hang" and call != "pull":
            while context.is_active():
                time.sleep(0.05)
            return Empty()
        while fault == "wait" and Path("held").exists():
            time.sleep(0.02)
        if fault == "delay":
            time.sleep(max(0, self.spell_ends - time.monotonic()))
        if fault in grpc.StatusCode.__members__:
            context.abort(grpc.StatusCode[fault], "a fault")
        reply = getattr(self, call)(request, context)
        if fault == "lost reply":
            context.abort(grpc.StatusCode.UNAVAILABLE, "a fault")
        return reply

    def describe(self, request, context):
        if not self.readable:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "the subscriber role may not look")
        return api.Subscription(ack_deadline_seconds=self.deadline, enable_exactly_once_delivery=self.exactly_once)

    def pull(self, request, context):
        for _ in range(20):
            with self.lock:
                free = (id_ for id_, end in self.lease_ends.items() if end < time.monotonic())
                if not Path("empty").exists() and (ids := list(itertools.islice(free, request.max_messages))):
                    return api.PullResponse(received_messages=[self.deliver(id_) for id_ in ids])
            time.sleep(0.05)
        self.note("pulled", "nothing")
        return api.PullResponse()

    def deliver(self, id_):
        self.note("delivered", id_)
        self.lease_ends[id_] = time.monotonic() + self.deadline
        self.deliveries[id_] += 1
        return api.ReceivedMessage(
            ack_id=f"{id_}:{self.deliveries[id_]}",
            message=api.PubsubMessage(message_id=id_, data=id_.encode()),
            delivery_attempt=self.deliveries[id_] if self.dead_letter else 0,
        )

    def ack(self, request, context):
        with self.lock:
            for id_ in self.accepted("ack", request, context):
                del self.lease_ends[id_]
                self.note("acked", id_)
        return Empty()

    def modify(self, request, context):
        with self.lock:
            for id_ in self.accepted("modify", request, context):
                self.lease_ends[id_] = time.monotonic() + request.ack_deadline_seconds
                self.note("leased", id_, request.ack_deadline_seconds)
        return Empty()

    def accepted(self, call, request, context):
        """Yield the messages to act on, and then fail the call if any ack id got a verdict."""
        ids = {ack_id: ack_id.partition(":")[0] for ack_id in request.ack_ids}
        verdicts = {ack_id: fault for ack_id, id_ in ids.items() if (fault := self.fault(call, id_))}
        if "UNAVAILABLE" in verdicts.values():
            context.abort(grpc.StatusCode.UNAVAILABLE, "a fault")
        for ack_id, id_ in ids.items():
            if id_ in self.lease_ends and ack_id not in verdicts:
                newest = ack_id == f"{id_}:{self.deliveries[id_]}"
                if self.exactly_once and (not newest or self.lease_ends[id_] < time.monotonic()):
                    verdicts[ack_id] = INVALID
                elif newest:
                    yield id_
        if verdicts:
            status = status_pb2.Status(code=code_pb2.INVALID_ARGUMENT, message="some ack ids failed")
            info = error_details_pb2.ErrorInfo(reason="EXACTLY_ONCE_ACKID_FAILURE", metadata=verdicts)
            status.details.add().Pack(info)
            context.abort_with_status(rpc_status.to_status(status))


def main(port, settings):
    service = Service(**json.loads(settings))

    def method(call, request_type, serialize=Empty.SerializeToString):
        return grpc.unary_unary_rpc_method_handler(
            lambda request, context: service.serve(call, request, context), request_type.deserialize, serialize
        )

    methods = {
        "GetSubscription": method("describe", api.GetSubscriptionRequest, api.Subscription.serialize),
        "Pull": method("pull", api.PullRequest, api.PullResponse.serialize),
        "Acknowledge": method("ack", api.AcknowledgeRequest),
        "ModifyAckDeadline": method("modify", api.ModifyAckDeadlineRequest),
    }
    handler = grpc.method_handlers_generic_handler("google.pubsub.v1.Subscriber", methods)
    server = grpc.server(ThreadPoolExecutor(200), [handler])
    if service.tls:
        pair = (Path("key.pem").read_bytes(), Path("cert.pem").read_bytes())
        server.add_secure_port(f"127.0.0.1:{port}", grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    if service.seed is not None:
        service.bring_spells()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
