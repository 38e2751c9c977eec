import json
import os
import re
import subprocess
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import click
import pytest

from harness.browser import browser_page
from harness.sandbox import free_port
from harness.scene import pool, start_idlers, start_worker
from harness.watchdog import COMMAND, Watchdog
from watchdog_sidecar.cli.status import base_url

MIB = 2**20
MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"
KEPT = "%3Cimg%20src%3Dx%20onerror%3Dalert%281%29%3E%1B%5B2J:31457280:5"
SHOWN = MARKUP.replace("\x1b", r"\u001b")


def ask(*arguments, **env):
    command = [*COMMAND, "status", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})


def status_when(watchdog, condition):
    return watchdog.wait(lambda: condition(s := json.loads(watchdog.get("/status.json"))) and s, "the status")


def watch_three(sandbox):
    workers = [start_worker(sandbox, kept) for kept in (KEPT, "", "")]
    rules = pool(sandbox, max_rss="60MiB..65MiB", max_age="5h", max_jobs=1000, max_defer="1s")
    watchdog = Watchdog(sandbox, {"web": rules, "<none>": {"match": {"cmdline": f"{sandbox.token}$"}, "max_age": "1h"}})
    status_when(watchdog, lambda s: sum(bool(w["history"] and w["jobs"]) for w in s["pools"][0]["workers"]) == 3)
    return watchdog, workers


def grow_until_recycled(watchdog, worker):
    worker.grow()
    status_when(watchdog, lambda s: s["pools"][0]["workers"][0]["rss"] > 30 * MIB)
    worker.grow()
    return status_when(watchdog, lambda s: s["recycles"] and s["recycles"][0]["stop_seconds"] is not None)


def test_each_worker_is_shown_against_its_own_limit_and_the_fullest_first(sandbox):
    watchdog, workers = watch_three(sandbox)
    workers[1].grow()
    status_when(watchdog, lambda s: s["pools"][0]["workers"][0]["history"][-1][1] > 33 * MIB)
    web, _ = json.loads(ask("--json", "--config", watchdog.path).stdout)["pools"]
    first = web["workers"][0]
    assert (first["pid"], first["state"], first["jobs"], first["max_jobs"]) == (workers[1].pid, "ready", 7, 1000)
    assert first["history"][0][1] < 30 * MIB < first["rss"] == first["memory"]["used"]
    assert first["age"] < 4.5 * 3600 <= first["max_age"] <= 5 * 3600
    limits = {worker["memory"]["limit"] for worker in web["workers"]}
    assert len(limits) == 3 and all(60 * MIB <= limit <= 65 * MIB for limit in limits)
    assert web["suspects"] == [{"name": MARKUP, "kept": 30 * MIB, "jobs": 5, "ago": 0}]


def test_a_recycle_its_suspect_and_the_hold_that_follows(sandbox):
    watchdog, workers = watch_three(sandbox)
    (recycle,) = grow_until_recycled(watchdog, workers[0])["recycles"]
    assert {"pool": "web", "pid": workers[0].pid, "reason": "rss", "jobs": 7}.items() <= recycle.items()
    assert f"sent TERM; suspect: {SHOWN} kept 30 MiB in 5 jobs; verdict: " in watchdog.wait_log("recycling .*")[0]
    (hold,) = status_when(watchdog, lambda s: s["pools"][0]["holds"])["pools"][0]["holds"]
    assert hold["cause"] == "no_replacement"
    # A proxy in the environment is not asked.
    text = ask(watchdog.port, http_proxy=f"http://127.0.0.1:{free_port()}", no_proxy="").stdout
    for part in (
        "2 of 2 workers ready",
        "1 recycle (rss 1)",
        hold["message"],
        recycle["offence"],
        SHOWN,
        "no worker matches",
    ):
        assert part in text
    assert ask(watchdog.port, PYTHONIOENCODING="latin-1").returncode == 0
    assert all("hunter2" not in served for served in (text, *map(watchdog.get, ("/", "/all", "/status.json"))))


@pytest.mark.parametrize(
    ("rules", "rule", "at_most"),
    [
        ({"max_rss": [{"limit": "50MiB", "action": "log"}, "100MiB"], "hard_rss": "1GiB"}, "max_rss", False),
        ({"max_uss": "100MiB", "max_rss": "1GiB"}, "max_uss", True),
    ],
)
def test_the_nearest_limit_that_acts_is_shown(sandbox, rules, rule, at_most):
    start_worker(sandbox)
    watchdog = Watchdog(sandbox, {"web": pool(sandbox, **rules)})
    status = status_when(watchdog, lambda s: any(worker["history"] for worker in s["pools"][0]["workers"]))
    memory = status["pools"][0]["workers"][0]["memory"]
    assert (memory["rule"], memory["limit"], memory["at_most"]) == (rule, 100 * MIB, at_most)


def test_the_page_follows_the_watchdog_keeps_names_as_text_and_loads_nothing_else(sandbox):
    watchdog, workers = watch_three(sandbox)
    with browser_page() as page:
        from playwright.sync_api import expect

        fetched, complaints = set(), []
        page.on("request", lambda request: fetched.add(request.url))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(url := f"http://127.0.0.1:{watchdog.port}/")
        expect(page.locator("path.limit")).to_have_count(3)
        expect(page.locator(".suspects")).to_have_text(f"Leak suspect: {SHOWN} kept 30 MiB in 5 jobs")
        expect(page.locator("h2").nth(1)).to_contain_text("<none>")
        grow_until_recycled(watchdog, workers[0])
        expect(page.locator("#recycles tbody tr")).to_contain_text([SHOWN])
        expect(page.locator("path.limit")).to_have_count(2)
        expect(page.get_by_role("alert")).to_be_hidden()
        page.locator(".workers td").first.select_text()
        watchdog.stop()
        expect(page.get_by_role("alert")).to_contain_text(re.compile(r"does not answer.* at .*\d:\d\d"))
        expect(page).to_have_title(re.compile("No answer"))
        assert (fetched, complaints) == ({url, f"{url}status.css", f"{url}status.js"}, [])
        assert page.locator("img").count() == 0
        watchdog.start()
        expect(page.locator("body")).not_to_have_class("lost")


def test_a_suspect_is_in_the_json_log_and_stays_in_the_metrics_after_its_recycle(sandbox):
    worker = start_worker(sandbox, KEPT + ",%22a%5C%0Ab%22:9:1,c:8:1,d:7:1")
    watchdog = Watchdog(sandbox, {"web": pool(sandbox, max_rss="60MiB", max_defer="1s")}, log_format="json")
    watchdog.wait_metric("leak_suspect_bytes", 30 * MIB, suspect=SHOWN)
    grow_until_recycled(watchdog, worker)
    assert watchdog.metric("leak_suspect_bytes") == 30 * MIB + 9 + 8
    assert watchdog.metric("leak_suspect_bytes", suspect='"a\\\\nb"') == 9
    watchdog.wait_log('"recycled"')
    [recycled] = [line for line in map(json.loads, watchdog.log.splitlines()) if line["event"] == "recycled"]
    assert recycled["suspects"][0] == {"name": MARKUP, "kept": 30 * MIB, "jobs": 5}


def test_observing_and_a_refused_config_show_and_a_pause_then_does_not(sandbox):
    start_worker(sandbox)
    watchdog = Watchdog(sandbox, {"web": pool(sandbox, mode="observe", max_rss="1MiB")})
    status_when(watchdog, lambda s: (s["pools"][0]["observed"] or {}).get("fresh_rss"))
    watchdog.ask("pause", "--for", "2h")
    watchdog.configure({"web": pool(sandbox, max_rss="<b>")})
    status = status_when(watchdog, lambda s: s["config_error"])
    assert [matter["kind"] for matter in status["attention"]] == ["config", "observing"]
    text = ask(watchdog.port).stdout
    for part in (
        "config refused: the last good one",
        "1 worker would be due",
        "would be recycled (max_rss)",
    ):
        assert part in text
    assert "&lt;b&gt;" in watchdog.get("/")


def test_a_large_pool_is_cut_short_unless_all_is_asked_for(sandbox):
    start_idlers(sandbox, 30)
    watchdog = Watchdog(sandbox, {"web": pool(sandbox, max_age="1h")})
    watchdog.wait_metric("workers", 30)
    assert [watchdog.get(path).count("<tr class=") for path in ("/", "/all")] == [20, 30]
    assert "and 10 more" in ask(watchdog.port).stdout
    assert len(re.findall(r"(?m)^  \d+ ", ask(watchdog.port, "--all").stdout)) == 30


@pytest.mark.parametrize(
    ("typed", "base"),
    [
        (None, "http://127.0.0.1:10393"),
        ("9000", "http://127.0.0.1:9000"),
        (" :9000 ", "http://127.0.0.1:9000"),
        ("pod", "http://pod:10393"),
        ("[::1]:9000/", "http://[::1]:9000"),
        ("HTTP://pod:9000/metrics", "http://pod:9000"),
        ("https://ops.example/shop/watchdog/?a=b", "https://ops.example/shop/watchdog"),
    ],
)
def test_addresses_as_typed(typed, base):
    assert base_url(typed, None) == base


@pytest.mark.parametrize("typed", ["ftp://pod", "pod:99999", "a b", "watchdog.yaml", "/etc/watchdog.yaml", "./w.yml"])
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(click.UsageError):
        base_url(typed, None)


def test_the_address_in_a_config(sandbox):
    def config(listen):
        return str(sandbox.write("w.yaml", f"listen: {listen}\npools: {{a: {{runtime: rq, max_age: 1h}}}}"))

    assert base_url(None, config("':9000'")) == "http://127.0.0.1:9000"
    assert base_url(None, config("'[::]:9000'")) == "http://[::1]:9000"
    with pytest.raises(click.UsageError, match="listen: off"):
        base_url(None, config("off"))


def test_nothing_or_something_else_at_the_address(sandbox):
    def failure(port):
        result = ask(port)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        return result.stderr

    assert "Connection refused. If it listens elsewhere" in failure(free_port())
    files = HTTPServer(("127.0.0.1", 0), lambda *client: SimpleHTTPRequestHandler(*client, directory=sandbox.folder))
    threading.Thread(target=files.serve_forever, daemon=True).start()
    with files:
        assert "status 404" in failure(files.server_port)
        for content in ("<html>", "[]", '{"status": "ok"}'):
            sandbox.write("status.json", content)
            assert "not a watchdog" in failure(files.server_port)
        first_release = {"version": "0.1.0", "uptime": 1, "dry_run": False, "pools": [], "recycles": []}
        sandbox.write("status.json", json.dumps(first_release))
        assert "is of version '0.1.0'" in failure(files.server_port)
        files.shutdown()
