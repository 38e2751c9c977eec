"""The page in Chromium, served from a simulated machine."""

import re

import pytest

from harness.browser import browser_page
from harness.scene import Shown
from harness.simulation import MIB, Machine
from watchdog_sidecar.messages.commands import Recycle
from watchdog_sidecar.messages.readings import Report

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 640}
LONG_NAME = "m" * 80
POOLS = f"""
web: {{match: {{cmdline: app}}, max_rss: 100MiB}}
{LONG_NAME}: {{match: {{cmdline: mailer}}, max_rss: 100MiB}}
"""


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


@pytest.fixture
def expect(page):
    from playwright.sync_api import expect

    return expect


class Scene:
    """60 healthy workers, and after them one that may not be signalled."""

    def __init__(self, page, viewport, path=""):
        self.page, self.machine = page, Machine(POOLS)
        _, self.workers = self.machine.server(60)
        self.mailer = self.machine.spawn("mailer", age=60)
        self.shown = Shown(self.machine).run(2)
        page.set_viewport_size(viewport)
        page.goto(self.shown.serve() + path)

    def hold(self):
        self.mailer.rss, self.mailer.permitted = 150 * MIB, False
        self.shown.run(5)

    def row(self, worker):
        return self.page.locator(f'[id="worker/{worker.pid}"]')

    def selected(self):
        return self.page.evaluate("String(getSelection())")


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_hold_is_on_the_first_screen_and_in_the_title(page, expect, viewport):
    scene = Scene(page, viewport)
    expect(page.locator("#attention")).to_have_text("Nothing needs attention.")
    scene.hold()
    expect(page.locator("#attention li", has_text="held: may not signal")).to_be_in_viewport(ratio=1)
    expect(page).to_have_title(re.compile(r"^\(1\) held"))
    page.locator("#attention a").click()
    expect(scene.row(scene.mailer).get_by_text("held (max_rss)")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]


def test_focus_survives_and_all_has_a_way_back(page, expect):
    scene = Scene(page, DESKTOP)
    page.get_by_role("link", name="Show all").focus()
    scene.hold()
    expect(page).to_have_title(re.compile("held"))
    page.keyboard.press("Enter")
    expect(page.locator(".workers tbody tr")).to_have_count(61)
    page.get_by_role("link", name="Back").click()
    expect(page.locator(".workers tbody tr")).to_have_count(21)


def test_a_selection_survives_while_its_row_changes_moves_and_goes(page, expect):
    scene = Scene(page, DESKTOP, "all")
    worker, rows = scene.workers[5], page.locator(".workers tbody tr")
    scene.row(worker).locator("td").first.dblclick(position={"x": 8, "y": 20})
    worker.rss = 96 * MIB
    scene.shown.run(2)
    expect(rows.first).to_contain_text(f"{worker.pid}ready96 MiB")
    assert scene.selected() == str(worker.pid)
    scene.machine.exit(worker)
    scene.shown.run(5)
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    assert scene.selected() == str(worker.pid)
    page.locator("h1").click()
    expect(scene.row(worker)).to_have_count(0)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_selected_figure_is_kept_and_the_rest_goes_on(page, expect):
    scene = Scene(page, DESKTOP, "all")
    scene.row(scene.workers[0]).get_by_text("10 MiB of").select_text()
    scene.workers[0].rss = scene.workers[1].rss = 20 * MIB
    scene.shown.run(2)
    expect(scene.row(scene.workers[1])).to_contain_text("20 MiB of")
    assert scene.selected() == "10 MiB of 100 MiB"


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_what_is_being_read_stays_where_it_is(page, expect, viewport):
    scene = Scene(page, viewport, "all")
    read = scene.row(scene.workers[30])
    read.evaluate("row => row.scrollIntoView({block: 'center'})")
    before = read.bounding_box()["y"]
    scene.workers[59].rss = 96 * MIB  # it moves to the top
    scene.hold()
    expect(page).to_have_title(re.compile("held"))
    assert read.bounding_box()["y"] == pytest.approx(before, abs=1)


def test_the_reader_stays_in_a_pool_through_60_recycles(page, expect):
    machine = Machine("\n".join(f"{name}: {{match: {{cmdline: ^{name}}}, max_rss: 100MiB}}" for name in "abc"))

    def start_worker(master):
        machine.fork(master, report=Report(0, ready=True), on_exit=lambda: start_worker(master))

    masters = [machine.spawn(name, age=100) for name in "abc"]
    for master, count in zip(masters, (28, 24, 8), strict=True):
        for _ in range(count):
            start_worker(master)
    shown = Shown(machine).run(2)
    page.set_viewport_size(DESKTOP)
    page.goto(shown.serve())
    page.locator("#contents").get_by_role("link", name="b", exact=True).click()
    heading = page.locator('[id="pool/b"] h2')
    before = heading.bounding_box()["y"]
    for round_number in range(1, 11):
        for master in masters[:2]:
            for worker in machine.children(master)[:3]:
                machine.command(Recycle(str(worker.pid)))
        shown.run(5)
        expect(heading).to_contain_text(f"{3 * round_number} recycles")
        assert heading.bounding_box()["y"] == pytest.approx(before, abs=1)
    assert len(machine.recycles) == 60


def test_a_worker_near_its_limit_is_found_from_the_first_screen(page, expect):
    scene = Scene(page, DESKTOP)
    scene.mailer.rss = 98 * MIB
    scene.shown.run(2)
    entry = page.locator("#contents li", has_text="at 98% of a limit")
    expect(entry).to_be_in_viewport(ratio=1)
    entry.get_by_role("link").click()
    expect(scene.row(scene.mailer)).to_be_in_viewport()
