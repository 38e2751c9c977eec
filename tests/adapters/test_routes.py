import subprocess

import pytest

from harness.programs import need_program
from harness.web_servers import RUBY_LIB
from watchdog_sidecar.adapters.routes import path_name

NAMES = {
    "/": "/",
    "/api/v2/order-items/": "/api/v2/order-items/",
    "/rpc/getUserProfile": "/rpc/getUserProfile",
    "/static/app.css": "/static/app.css",
    "/users/42/orders/7.json": "/users/:id/orders/:id",
    "/a/0b9e4c1e-63f5-4d0e-9d53-1c0a7e5b2f11": "/a/:id",
    "/users/ann@example.com/edit": "/users/:id/edit",
    "/search/two%20words": "/search/:id",
    "/reset/kXpQzLmWvRt": "/reset/:id",
    "/v2x/café": "/:id/:id",
    "/" + "a" * 5000: "/:id",
}


@pytest.mark.parametrize("path", NAMES, ids=lambda path: path[:30])
def test_ids_are_taken_out_of_a_path(path):
    assert path_name("GET", path) == f"GET {NAMES[path]}"


def test_the_gem_gives_the_same_names():
    script = """
        require "watchdog_sidecar/rack"
        WatchdogSidecar.reporter.define_singleton_method(:begin) { |name| puts name }
        ARGV.each { |path| WatchdogSidecar::Requests.begin("REQUEST_METHOD" => "GET", "PATH_INFO" => path) }
    """
    command = [need_program("ruby", "apt install ruby"), "-I", RUBY_LIB, "-e", script, *NAMES]
    assert subprocess.check_output(command, text=True).splitlines() == [f"GET {n}" for n in NAMES.values()]
