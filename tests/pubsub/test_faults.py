"""Workers against a service that delays, fails and refuses their calls (stand_in.py)."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.certificates import make_certificate
from harness.emulator import PROJECT, client_env
from harness.programs import need_module
from harness.pubsub_workers import GATED, KINDS, RECORD, Workers
from harness.sandbox import free_port, listening
from harness.waiting import wait_for
from tests.pubsub.test_adapter import subscribe

INVALID = "PERMANENT_FAILURE_INVALID_ACK_ID"
TRANSIENT = "TRANSIENT_FAILURE_UNORDERED_ACK_ID"


def stand_in(sandbox, messages, *rules, **settings):
    need_module("grpc")
    port = free_port()
    settings = json.dumps({"messages": messages, "rules": rules, **settings})
    server = sandbox.start([sys.executable, Path(__file__).with_name("stand_in.py"), port, settings])
    wait_for(lambda: listening(port), server.log.read_text)
    emulator = SimpleNamespace(env=client_env(port))
    return Workers(sandbox, SimpleNamespace(name="s", path=f"projects/{PROJECT}/subscriptions/s", emulator=emulator))


def events(workers, kind):
    return [line.partition(" ")[2] for line in workers.lines("events") if line.startswith(f"{kind} ")]


def wait_events(workers, kind, what, count=1):
    workers.wait(lambda: events(workers, kind).count(what) >= count)


@pytest.mark.parametrize(
    ("seed", "deadline", "spell", "exactly_once"),
    [(1, 5, 2.5, False), (2, 5, 2.5, True), (3, 1, 3, False)],
    ids=["brief", "brief, exactly once", "longer than a lease"],
)
def test_random_faults_lose_no_message_and_brief_ones_repeat_none(sandbox, seed, deadline, spell, exactly_once):
    messages = [str(number) for number in range(60)]
    sandbox.write("empty", "")
    workers = stand_in(sandbox, messages, seed=seed, deadline=deadline, spell=spell, exactly_once=exactly_once)
    # The first messages outlast their leases.
    script = "read m; if [ $m -lt 4 ]; then sleep 7; else sleep 0.$((m % 5)); fi; echo $m >> done"
    pair = [Workers(sandbox, workers.subscription) for _ in KINDS]
    for worker, kind in zip(pair, KINDS, strict=True):
        worker.start(kind, script, 5)
    workers = pair[0]
    # A first Pull that is refused would end its worker, as a mistake in the set-up.
    for worker in pair:
        worker.wait_report("ready=1")
    wait_events(workers, "pulled", "nothing", len(events(workers, "pulled")) + 4)
    (sandbox.folder / "empty").unlink()
    sandbox.write("storm", "")
    workers.wait(lambda: {"0", "1", "2", "3"} <= set(workers.lines("done")) and len(events(workers, "fault")) > 20)
    sandbox.write("calm", "")
    workers.wait(lambda: len(events(workers, "acked")) == len(messages), 120)
    assert set(workers.lines("done")) == set(messages)
    if spell < deadline:
        assert len(workers.lines("done")) == len(messages)
    assert all(worker.process.poll() is None for worker in pair)


def test_a_renewal_that_hangs_holds_up_no_other(sandbox):
    workers = stand_in(sandbox, ["a"], {"call": "modify", "fault": "hang", "times": 1})
    workers.start("runner", GATED, 2)
    wait_events(workers, "leased", "a 4", 2)
    assert events(workers, "delivered") == ["a"]


def test_an_ack_that_keeps_failing_keeps_its_lease_and_holds_up_no_other(sandbox):
    broken = sandbox.write("broken", "")
    rule = {"call": "ack", "message": "a", "fault": "UNAVAILABLE", "while": "broken"}
    workers = stand_in(sandbox, list("abcd"), rule)
    workers.start("runner", GATED, 5)
    workers.wait_lines("started", 4)
    workers.open_gate()
    workers.wait(lambda: sorted(events(workers, "acked")) == list("bcd"))
    wait_events(workers, "leased", "a 4", events(workers, "leased").count("a 4") + 3)
    broken.unlink()
    wait_events(workers, "acked", "a")
    assert events(workers, "delivered") == list("abcd")


def test_a_message_that_comes_again_while_its_ack_fails_does_not_run_again(sandbox):
    broken = sandbox.write("broken", "")
    rules = [{"call": call, "fault": "UNAVAILABLE", "while": "broken"} for call in ("ack", "modify")]
    workers = stand_in(sandbox, ["a"], *rules, deadline=1)
    workers.start("runner", RECORD)
    wait_events(workers, "delivered", "a", 3)
    broken.unlink()
    wait_events(workers, "acked", "a")
    assert workers.lines("done") == ["a"]


def test_an_account_that_may_not_read_the_subscription_shortens_no_deadline(sandbox):
    workers = stand_in(sandbox, ["a"], readable=False, deadline=600)
    workers.start("runner", GATED)
    assert workers.wait(lambda: events(workers, "leased")) == ["a 600"]
    assert "pubsub.subscriptions.get" in workers.log


def test_each_ack_gets_its_own_verdict(sandbox):
    workers = stand_in(
        sandbox,
        ["fine", "late", "early"],
        {"call": "ack", "message": "late", "fault": INVALID},
        {"call": "ack", "message": "early", "fault": TRANSIENT, "times": 2},
        exactly_once=True,
    )
    subscribe(
        workers,
        """
        error = message.ack_with_response().exception()
        note(message.message_id, error and error.error_code.name)
        """,
    )
    workers.wait_lines("done", 3)
    assert sorted(workers.lines("done")) == ["early None", "fine None", "late INVALID_ACK_ID"]
    assert sorted(events(workers, "acked")) == ["early", "fine"]


def test_a_refusal_that_lasts_reaches_the_app(sandbox):
    workers = stand_in(sandbox, ["a"], {"call": "ack", "fault": "PERMISSION_DENIED"}, deadline=1)
    subscribe(workers, "note(message.ack_with_response().exception().error_code.name)")
    assert workers.wait(lambda: workers.lines("done"))[0] == "PERMISSION_DENIED"


def test_an_app_that_is_slow_to_take_a_receipt_holds_up_no_renewal(sandbox):
    workers = stand_in(sandbox, ["a", "b"])
    subscribe(
        workers,
        """
        if message.data == b"a":
            message.ack_with_response().add_done_callback(lambda _: (note("stuck"), time.sleep(300)))
        """,
    )
    workers.wait_lines("done", 1)
    wait_events(workers, "leased", "b 4", events(workers, "leased").count("b 4") + 3)


@pytest.mark.parametrize("exactly_once", [True, False], ids=["on its way", "while it waits"])
def test_a_message_whose_lease_is_lost_is_not_started(sandbox, exactly_once):
    rule = {"call": "modify", "message": "b", "fault": INVALID}
    workers = stand_in(sandbox, list("abc"), rule, exactly_once=exactly_once, deadline=600)
    workers.start("adapter", GATED, 1, prefetch=2)
    workers.wait(lambda: workers.lines("started") and (exactly_once or "b may run elsewhere" in workers.log))
    workers.open_gate()
    workers.wait_lines("done", 2)
    assert workers.lines("started") == ["a", "c"]


def test_a_drain_runs_what_its_last_pull_brings_if_a_release_would_use_up_an_attempt(sandbox, kind):
    held = sandbox.write("held", "")
    workers = stand_in(sandbox, ["a"], {"call": "pull", "fault": "wait", "while": "held"}, dead_letter=True)
    workers.start(kind, RECORD)
    wait_events(workers, "fault", "pull wait")
    workers.drain()
    held.unlink()
    workers.wait_exit()
    assert workers.lines("done") == events(workers, "acked") == events(workers, "delivered") == ["a"]


def test_a_failed_call_at_start_is_tried_again(sandbox):
    workers = stand_in(sandbox, ["a"], {"call": "describe", "fault": "INTERNAL", "times": 2})
    workers.start("runner", RECORD)
    wait_events(workers, "acked", "a")


# Both have credentials that are never looked for or refreshed, and note the options of each channel.
_OVER_TLS = """
import sys, grpc
from google.auth.credentials import AnonymousCredentials
from google.cloud import pubsub_v1
from google.oauth2.service_account import Credentials
from watchdog_sidecar.adapters.pubsub import serve
from watchdog_sidecar.cli import main

kind, endpoint, path = sys.argv[1:]
secure_channel = grpc.secure_channel

def noting_channel(target, credentials, options, **more):
    assert target == endpoint
    print("reconnects within", dict(options).get("grpc.max_reconnect_backoff_ms"), flush=True)
    return secure_channel(target, credentials, options, **more)

grpc.secure_channel = noting_channel
if kind == "runner":
    Credentials.from_service_account_file = lambda _: AnonymousCredentials()
    main(["pubsub", "-subscription", path, "-endpoint", endpoint, "-credentials", "key.json", "true"])
client = pubsub_v1.SubscriberClient(credentials=AnonymousCredentials(), client_options={"api_endpoint": endpoint})
serve(client, path, lambda message: message.ack())
"""


def test_a_chosen_endpoint_is_reached_over_a_channel_that_reconnects_quickly(sandbox, kind):
    cert, _ = make_certificate(sandbox.folder)
    workers = stand_in(sandbox, ["a"], tls=True)
    command = [sys.executable, "-c", _OVER_TLS, kind, workers.env["PUBSUB_EMULATOR_HOST"], workers.subscription.path]
    workers.run(command, PUBSUB_EMULATOR_HOST="", GRPC_DEFAULT_SSL_ROOTS_FILE_PATH=str(cert))
    wait_events(workers, "acked", "a")
    assert "reconnects within 1000" in workers.log
