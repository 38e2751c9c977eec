"""`serve`, with callbacks as subscribers write them."""

import signal
import sys
import textwrap

from harness.pubsub_workers import GATED

PROGRAM = """
import os, sys, threading, time
from google.cloud import pubsub_v1
from watchdog_sidecar.adapters.pubsub import serve

def note(*words):
    with open("done", "a") as file:
        print(*words, file=file)

def callback(message):
{body}

serve(pubsub_v1.SubscriberClient(), sys.argv[1], callback)
note("returned")
"""


def subscribe(workers, body):
    program = workers.sandbox.write("app.py", PROGRAM.format(body=textwrap.indent(textwrap.dedent(body), "    ")))
    return workers.run([sys.executable, program, workers.subscription.path])


def test_the_callback_gets_the_client_librarys_message(workers, subscription):
    [message_id] = subscription.publish("data", attributes={"a": "b"}, orderingKey="key")
    subscribe(
        workers,
        """
        assert isinstance(message, pubsub_v1.subscriber.message.Message) and "data" in repr(message)
        assert abs(time.time() - message.publish_time.timestamp()) < 600
        message.modify_ack_deadline(30)
        status = message.ack_with_response().result().name
        message.nack()
        note(message.message_id, message.data, dict(message.attributes), message.ordering_key, status)
        note(message.delivery_attempt)
        """,
    )
    workers.wait_lines("done", 2)
    workers.stop()
    assert workers.lines("done") == [f"{message_id} b'data' {{'a': 'b'}} key SUCCESS", "1", "returned"]
    assert workers.report()[:2] == ["1", "busy=0"]
    assert subscription.unacked() == []


def test_an_ack_that_comes_after_the_callback_returned_is_waited_for(workers, subscription):
    subscription.publish("x")
    subscribe(
        workers,
        """
        def later():
            while not os.path.exists("go"):
                time.sleep(0.02)
            time.sleep(3)  # longer than an idle subscriber takes to stop
            message.ack()
        threading.Thread(target=later, daemon=True).start()
        note("taken")
        """,
    )
    workers.wait_lines("done", 1)
    workers.drain()
    workers.process.terminate()  # as when a deploy follows a recycle
    workers.open_gate()
    workers.wait_exit()
    assert subscription.unacked() == []


def test_exit_in_a_callback_ends_the_subscriber_and_keeps_the_message(workers, subscription):
    subscription.publish("x")
    subscribe(workers, "sys.exit(7)")
    workers.wait_exit(7)
    assert subscription.unacked() == ["x"]


def test_ctrl_c_cuts_a_drain_short(workers, subscription):
    subscription.publish("x")
    subscriber = workers.start("adapter", GATED)
    workers.wait_lines("started", 1)
    workers.drain()
    subscriber.send_signal(signal.SIGINT)
    workers.wait_exit(-signal.SIGINT)
    assert subscription.unacked() == ["x"]


def test_a_missing_subscription_is_an_error(workers):
    workers.subscription.path += "-missing"
    subscribe(workers, "pass")
    workers.wait_exit(1)
    assert "NOT_FOUND" in workers.log
