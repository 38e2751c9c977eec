import re
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import psutil
import pytest

from harness.browser import browser_page
from harness.waiting import wait_for
from tests.queues.store import job

BIG = 2**53 + 1
MARKUP = "\"'><img src=x onerror=alert(1)>&amp;"
FORM = urlencode({"source": "default", "job_class": "Report", "target": "slow"})


@pytest.fixture
def web(store, sandbox):
    server = store.start(sandbox, "web")
    server.url = wait_for(lambda: re.search(r"(http://\S+)\n", server.log.read_text()), "the URL")[1]
    return server


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


def press(page, label):
    with page.expect_navigation():
        page.get_by_role("button", name=label).click()


def search(page, queue, job_class, args=""):
    page.get_by_label("Queue", exact=True).select_option(queue)
    page.get_by_label("Class").fill(job_class)
    page.get_by_label("Arguments").fill(args)
    press(page, "Find")


def choose(page, target):
    page.get_by_label("Target queue").fill(target)
    press(page, "Move...")


def test_find_confirm_and_move(store, web, page):
    wanted = [job("Report", BIG, number) for number in range(150)]
    left = [job("Report", BIG - 1), job("Mail", BIG), b"{"]
    store.push("default", left + wanted)
    page.goto(web.url)
    search(page, "default", "Report", str(BIG))
    assert "JSON array" in page.get_by_role("alert").inner_text()

    search(page, "default", "Report", f"[{BIG}]")
    assert page.get_by_role("status").inner_text() == "Matched 150 of 153 jobs in default; showing the first 100."
    assert page.locator("td:last-child").all_inner_texts() == [f"[{BIG}, {n}]" for n in range(100)]
    assert not page.locator(".progress").is_visible()

    choose(page, "default")
    assert "same queue" in page.get_by_role("alert").inner_text()
    choose(page, "slow")
    assert page.get_by_role("status").inner_text() == "Move 150 jobs from default to slow?"
    assert store.read("slow") == []

    # What moves is what was shown, not what has been typed since.
    page.get_by_label("Class").fill("Mail")
    press(page, "Confirm move")
    assert page.get_by_role("status").inner_text() == "Moved 150 jobs from default to slow."
    assert (store.read("default"), store.read("slow")) == (left, wanted)
    assert "Moved 150 jobs" in web.log.read_text()


def test_job_text_stays_text(store, web, page):
    store.push(MARKUP, [job(MARKUP, MARKUP, "\ud800")])

    def shows_as_text(role):
        return MARKUP in page.get_by_role(role).first.inner_text() and not page.locator("img").count()

    page.goto(web.url)
    search(page, MARKUP, "Absent")
    assert shows_as_text("note")
    search(page, MARKUP, MARKUP)
    assert page.locator("td").all_inner_texts() == ["1", MARKUP, f'["\\{MARKUP}", "\\ud800"]']
    choose(page, f"{MARKUP}2")
    assert shows_as_text("status")
    press(page, "Confirm move")
    assert shows_as_text("status")
    assert len(store.read(f"{MARKUP}2")) == 1


def test_only_a_post_with_the_token_moves(store, web):
    store.push("default", [job("Report")])
    url = urlsplit(web.url)

    def request(method, path):
        connection = HTTPConnection(url.netloc, timeout=60)
        connection.request(method, f"{path}?{FORM}", FORM.encode() if method == "POST" else None)
        reply = connection.getresponse()
        return reply.status, "default" in reply.read().decode()

    for path in ["/", url.path[:-1], f"{url.path}0"]:
        assert request("GET", path) == request("POST", path) == (403, False)
    assert request("GET", url.path) == (200, True)
    assert store.read("slow") == []
    assert request("POST", url.path) == (200, True)
    assert store.read("slow") == [job("Report")]


def test_it_listens_on_loopback_and_stops_cleanly(web):
    sockets = psutil.Process(web.pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
    web.terminate()
    assert web.wait() == 0
