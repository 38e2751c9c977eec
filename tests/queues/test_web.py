import re
import signal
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
def web(store, sandbox, link):
    return start_web(store, sandbox, link.url)


def start_web(store, sandbox, url):
    server = store.start(sandbox, "web", url=url)
    server.url = wait_for(lambda: re.search(r"(http://\S+)\n", server.log.read_text()), "the URL")[1]
    return server


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


def press(page, label, wait_until="load"):
    with page.expect_navigation(wait_until=wait_until):
        page.get_by_role("button", name=label).click()


def shows(page, role, text):
    page.get_by_role(role).filter(has_text=text).wait_for()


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
    shows(page, "status", "Matched 150 of 153 jobs in default, of the class Report; showing the first 100.")
    assert page.locator("td:last-child").all_inner_texts() == [f"[{BIG}, {n}]" for n in range(100)]
    assert not page.locator(".progress").is_visible()

    choose(page, "default")
    assert "same queue" in page.get_by_role("alert").inner_text()
    choose(page, "slow")
    assert (
        page.get_by_role("status").inner_text()
        == "Move 150 jobs from default to slow?\nReport with arguments that begin [9007199254740993]."
    )
    assert store.read("slow") == []

    press(page, "Confirm move")
    assert page.get_by_role("status").inner_text() == "Moved 150 jobs from default to slow."
    assert (store.read("default"), store.read("slow")) == (left, wanted)
    assert "Moved 150 jobs" in web.log.read_text()


def ask(store, web, page, jobs=100):
    """Get as far as the question. One job in a hundred is to move."""
    store.push("default", [job("Mail" if number % 100 else "Report", number) for number in range(jobs)])
    page.goto(web.url)
    search(page, "default", "Report")
    choose(page, "slow")


def confirm_and_hold(store, link, page):
    link.hold(b"EVAL", after=2)
    press(page, "Confirm move", "commit")
    wait_for(lambda: link.holding, "the move to get under way")
    moved = len(store.read("slow"))
    page.locator(".progress:visible", has_text=f"; {moved} moved").wait_for()
    return moved


def test_a_queue_lists_its_classes_to_click(store, web, page):
    store.push("default", [job("Mail"), *[job("Report", "two  spaces")] * 2])
    page.goto(web.url)
    press(page, "Find")
    assert page.locator("td").all_inner_texts() == ["2", "Report", "1", "Mail"]
    page.get_by_role("link", name="Report").click()
    shows(page, "status", "Matched 2 of 3")
    assert page.locator("td").last.inner_text() == '["two  spaces"]'


def test_the_menu_copes_with_an_unlisted_queue_and_one_that_is_no_list(store, web, page):
    store.push("default", [])
    store.client.set("resque:queue:default", "text")
    store.client.rpush("resque:queue:unlisted", job("Report"))
    page.goto(f"{web.url}?source=unlisted&job_class=Report")
    assert page.get_by_label("Queue", exact=True).input_value() == "unlisted"
    choose(page, "default")
    shows(page, "alert", "holds no list")


def test_an_edited_field_reaches_the_question_and_the_move(store, web, page):
    store.push("default", [job("Report"), job("Mail", 1), job("Mail", 2)])
    page.goto(web.url)
    search(page, "default", "Report")
    page.get_by_label("Class").fill("Mail")
    page.get_by_label("Arguments").fill("[2]")
    page.get_by_label("Target queue").fill("slow")
    page.keyboard.press("Enter")
    shows(page, "status", "Mail with arguments that begin [2]")
    assert not page.get_by_role("textbox").count() + page.get_by_role("combobox").count()
    press(page, "Confirm move")
    assert store.read("slow") == [job("Mail", 2)]


def test_one_confirmation_makes_one_move(store, web, page):
    ask(store, web, page)
    with page.context.browser.new_page() as other:
        other.goto(page.url)
        page.get_by_role("button", name="Confirm move").evaluate(
            "button => { button.click(); setTimeout(() => button.click(), 5) }"
        )
        shows(page, "status", "Moved 1 job")
        store.push("default", store.pop("slow", 1))  # someone puts it back
        press(other, "Confirm move")
        shows(other, "status", "Moved 1 job")
    for again in (page.reload, page.go_back):
        again()
        shows(page, "status", "Moved 1 job")
    assert (store.read("slow"), web.log.read_text().count("Moved")) == ([], 1)

    page.get_by_role("link", name="Back to the queue").click()
    page.get_by_role("link", name="Report").click()
    choose(page, "slow")
    press(page, "Confirm move")
    assert len(store.read("slow")) == 1


def test_an_old_search_gets_the_question_and_not_an_earlier_result(store, web, page):
    ask(store, web, page)
    with page.context.browser.new_page() as other:
        other.goto(web.url)
        search(other, "default", "Report")
        press(page, "Confirm move")
        store.push("default", store.pop("slow", 1))
        choose(other, "slow")
        shows(other, "status", "Move 1 job from default to slow?")


def test_the_target_outlasts_a_cancel_a_mistake_and_a_find(store, web, page):
    ask(store, web, page)
    page.get_by_role("link", name="Cancel").click()
    for args in ("[oops", "[0]"):
        assert page.get_by_label("Target queue").input_value() == "slow"
        search(page, "default", "Report", args)
    press(page, "Move...")
    shows(page, "status", "Move 1 job from default to slow?")


@pytest.mark.parametrize("name", [" Pad ", "Pad\nPad", "\udce9", '"Pad"'], ids=ascii)
def test_the_link_of_an_odd_class_leads_to_its_own_jobs(store, web, page, name):
    store.push("default", [job(name, 1), job(name, 2), job("Pad")])
    page.goto(f"{web.url}?source=default")
    page.locator("td a").first.click()
    choose(page, "slow")
    press(page, "Confirm move")
    assert store.read("default") == [job("Pad")]


def test_a_queue_whose_name_is_not_text_can_be_chosen(store, web, page):
    store.client.sadd("resque:queues", b"caf\xe9\n")
    store.client.rpush(b"resque:queue:caf\xe9\n", job("Report"))
    page.goto(web.url)
    page.get_by_label("Class").fill("Report")
    press(page, "Find")
    shows(page, "status", "Matched 1 of 1")


def test_another_tab_is_led_to_a_running_move_and_later_to_its_result(store, web, link, page):
    ask(store, web, page, 10_000)
    confirm_and_hold(store, link, page)
    with page.context.browser.new_page() as other:
        other.goto(f"{web.url}?source=default&job_class=Mail")
        other.get_by_role("link", name="Moving Report from default to slow").click(no_wait_after=True)
        link.resume()
        shows(other, "status", "Moved 100 jobs")
        other.goto(web.url)
        other.get_by_role("link", name="Moved 100 jobs from default to slow").click()
        shows(other, "status", "Moved 100 jobs")


def test_a_full_redis_is_named(store, web, page):
    ask(store, web, page)
    store.client.config_set("maxmemory", 1)
    try:
        press(page, "Confirm move")
        shows(page, "alert", "Free some of its memory")
    finally:
        store.client.config_set("maxmemory", 0)


def test_a_long_find_shows_its_progress(store, web, link, page):
    store.push("default", [job("Mail", number) for number in range(10_000)])
    link.hold(b"EVAL", after=2)
    page.goto(f"{web.url}?source=default", wait_until="commit")
    page.locator('progress[value="4000"][max="10000"]').wait_for()
    link.resume()
    shows(page, "status", "10,000 jobs of 1 class")
    assert not page.locator("progress:visible").count()


def test_a_reload_and_a_second_tab_follow_a_running_move(store, web, link, page):
    ask(store, web, page, 10_000)
    confirm_and_hold(store, link, page)
    page.reload(wait_until="commit")
    with page.context.browser.new_page() as other:
        other.goto(page.url, wait_until="commit")
        for tab in (page, other):
            tab.locator('progress[max="10000"]:visible').wait_for()
        link.resume()
        for tab in (page, other):
            shows(tab, "status", "Moved 100 jobs")
    assert web.log.read_text().count("Moved") == 1


def test_redis_goes_away_during_a_move(store, web, link, page):
    ask(store, web, page, 10_000)
    moved = confirm_and_hold(store, link, page)
    link.cut()
    report = f"At least {moved} jobs moved from default to slow, and none is lost"
    shows(page, "alert", report)
    assert report in web.log.read_text()
    link.connect()
    page.get_by_role("link", name="Run it again").click()
    press(page, "Confirm move")
    shows(page, "status", f"Moved {100 - moved} jobs")


def test_the_server_is_stopped_during_a_move(store, web, link, page):
    ask(store, web, page, 10_000)
    confirm_and_hold(store, link, page)
    web.send_signal(signal.SIGINT)
    wait_for(lambda: "Stopping" in web.log.read_text(), "the server to stop its moves")
    link.resume()
    assert web.wait() == 0
    report = f"At least {len(store.read('slow'))} jobs moved"
    shows(page, "alert", report)
    assert report in web.log.read_text()


def test_the_server_is_killed_during_a_move(store, web, link, page):
    ask(store, web, page, 10_000)
    moved = confirm_and_hold(store, link, page)
    web.kill()
    shows(page, "alert", f"At least {moved} jobs moved, and none is lost")


def test_redis_hangs(store, sandbox, link, page):
    web = start_web(store, sandbox, f"127.0.0.1:{link.port}")
    link.hold(b"SMEMBERS", after=0)
    page.goto(web.url, timeout=30_000)
    shows(page, "alert", "Timeout")


def test_job_text_stays_text(store, web, page):
    store.push(MARKUP, [job(MARKUP, MARKUP, "\ud800")])

    def shows_as_text(role):
        return MARKUP in page.get_by_role(role).first.inner_text() and not page.locator("img").count()

    page.goto(web.url)
    search(page, MARKUP, "")
    assert shows_as_text("link")
    page.get_by_role("link").click()
    shows(page, "status", "Matched 1")
    assert page.locator("td").all_inner_texts() == ["1", f'["\\{MARKUP}", "\\ud800"]']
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
    assert request("GET", url.path) == (303, False)  # to the question's own URL
    assert store.read("slow") == []
    assert request("POST", url.path) == (303, False)
    assert wait_for(lambda: store.read("slow")) == [job("Report")]


def test_it_listens_on_loopback_and_stops_cleanly(web):
    sockets = psutil.Process(web.pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
    web.terminate()
    assert web.wait() == 0
