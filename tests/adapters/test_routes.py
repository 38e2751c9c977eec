import subprocess

import pytest

from harness.programs import need_program
from harness.web_servers import RUBY_LIB
from watchdog_sidecar.adapters.drain import Request
from watchdog_sidecar.adapters.routes import first_name

NAMES = {
    "/": "/",
    "/api/v2/order-items/": "/api/v2/order-items/",
    "/api/v2/patients/alice.smith/diabetes/": "/api/v2/patients/*",
    "/api": "/api",
    "/favicon.ico": "/favicon.ico",
    "/static/app.css": "/static/*",
    "/users/42/7/": "/users/:id/:id/",
    "/users/42/orders/7.json": "/users/:id/*",
    "/a/0b9e4c1e-63f5-4d0e-9d53-1c0a7e5b2f11": "/a/:id",
    "/users/ann@example.com/edit": "/users/:id/*",
    "/search/two%20words": "/search/:id",
    "/reset/kXpQzLmWvRt": "/reset/:id",
    "/v2x/café": "/:id/:id",
    "/@alice/diabetes": "/:id/*",
    "/" + "a" * 5000: "/:id",
}


@pytest.mark.parametrize("path", NAMES, ids=lambda path: path[:30])
def test_without_a_framework_a_request_is_named_by_the_start_of_its_path(path):
    assert first_name(Request(), "GET", path, None) == f"GET {NAMES[path]}"


def test_the_gem_gives_the_same_names():
    script = """
        require "watchdog_sidecar/rack"
        WatchdogSidecar.reporter.define_singleton_method(:begin) { |name| puts name }
        ARGV.each { |path| WatchdogSidecar::Requests.begin("REQUEST_METHOD" => "GET", "PATH_INFO" => path) }
    """
    command = [need_program("ruby", "apt install ruby"), "-I", RUBY_LIB, "-e", script, *NAMES]
    assert subprocess.check_output(command, text=True).splitlines() == [f"GET {n}" for n in NAMES.values()]
