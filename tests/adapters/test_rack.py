"""The gem in real unicorn and puma. Signals come from the test, not from a watchdog."""

import signal
import subprocess

import pytest

from harness.draining import (
    assert_reports_its_life,
    held_request,
    stop_and_see_it_drain,
)
from harness.programs import need_program
from harness.web_servers import EXEC, RUBY_LIB, Puma, Unicorn

REQUIRE = 'require "watchdog_sidecar/rack"'
OPTION = 'require "watchdog_sidecar/unicorn"\nWatchdogSidecar::Unicorn.'


@pytest.mark.parametrize(("kind", "stop"), [(Unicorn, signal.SIGQUIT), (Puma, signal.SIGTERM)])
def test_a_worker_reports_its_life(sandbox, kind, stop):
    sandbox.write("stall", "")
    server = kind(sandbox, workers=1, adapter=True)
    assert_reports_its_life(server, "rack", stop)
    assert not server.report(server.master.pid)


@pytest.mark.parametrize(("kind", "preload"), [(Unicorn, "preload_app true"), (Puma, "preload_app!")])
def test_it_works_from_the_servers_config_and_counts_once_with_the_middleware_too(sandbox, kind, preload):
    sandbox.write("both.ru", 'use WatchdogSidecar::Rack\nrun ->(_) { [200, {}, ["ok"]] }')
    server = kind(sandbox, f"{REQUIRE}\n{preload}", workers=1, adapter=False, app="both.ru")
    [worker] = server.wait_ready(1)
    assert server.post() == b"ok"
    server.wait(lambda: server.report(worker.pid).get("busy") == "0", "the request to end")
    assert server.report(worker.pid)["jobs"] == "1"
    assert not server.report(server.master.pid)


def test_the_middleware_counts_in_other_servers_until_the_body_is_closed(sandbox):
    script = f"""{REQUIRE}
        app = WatchdogSidecar::Rack.new(->(env) {{ env.fetch("PATH_INFO"); [200, {{}}, []] }})
        body = app.call("PATH_INFO" => "/").last
        print WatchdogSidecar.reporter.busy
        body.close
        app.call({{}}) rescue print "!"
        print File.read("#{{ENV["WATCHDOG_COUNTER_DIR"]}}/#{{$$}}")
    """
    command = [need_program("ruby", "apt install ruby ruby-rack"), "-I", RUBY_LIB, "-e", script]
    assert subprocess.check_output(command, env=sandbox.env, text=True).startswith("1!2 busy=0 ")


def test_unicorn_collects_garbage_between_requests_only(sandbox):
    work = "before = GC.count; 2_000_000.times { Object.new }; sleep 0.1"
    sandbox.write("gc.ru", f"run ->(_) {{ {work}; [200, {{}}, [(GC.count - before).to_s]] }}")
    server = Unicorn(sandbox, f"{OPTION}gc_between_requests(after_seconds: 0.1)", workers=1, app="gc.ru")
    [worker] = server.wait_ready(1)
    assert server.post() == server.post() == b"0"
    server.wait(lambda: server.report(worker.pid).get("gc_runs") == "2", "two collections")
    assert int(server.report(worker.pid)["gc_ms"]) > 0


def test_term_to_all_of_unicorn_finishes_requests_when_asked_to(sandbox):
    server = Unicorn(sandbox, f"{OPTION}term_as_quit", workers=1)
    [worker] = server.wait_ready(1)
    server.wait(lambda: "master process ready" in server.log, "the master")
    with held_request(server):
        server.master.terminate()
        stop_and_see_it_drain(server, worker)
    assert server.process.wait(60) == 0


@pytest.mark.parametrize("folder", ["/dev/null/missing", "/proc/self"], ids=["missing", "read-only"])
@pytest.mark.parametrize("kind", [Unicorn, Puma])
def test_trouble_with_the_counter_folder_fails_no_request(sandbox, kind, folder):
    server = kind(sandbox, workers=1, adapter=True, env={"WATCHDOG_COUNTER_DIR": folder})
    assert server.post() == server.post("/stream")


@pytest.mark.parametrize("kind", [Unicorn, Puma])
def test_a_full_counter_folder_fails_no_request(sandbox, kind):
    # With this limit, as on a full disk, a file can be made but not written.
    fill = 'trap("XFSZ", "IGNORE"); Process.setrlimit(:FSIZE, 0)'
    sandbox.write("full.ru", f"{fill}\n{REQUIRE}\nrun ->(_) {{ [200, {{}}, [Process.pid.to_s]] }}")
    server = kind(sandbox, workers=1, adapter=False, app="full.ru")
    assert (pid := server.post()) == server.post()
    assert (sandbox.counter_dir / pid.decode()).read_text() == ""


@pytest.mark.parametrize(("kind", "stop"), [(Unicorn, signal.SIGQUIT), (Puma, signal.SIGTERM)])
def test_the_launcher_alone_turns_it_on(sandbox, kind, stop):
    sandbox.write("stall", "")
    assert_reports_its_life(kind(sandbox, workers=1, adapter=EXEC), "rack", stop)


@pytest.mark.parametrize(
    ("kind", "version"),
    [(Unicorn, "unicorn/const Unicorn::Const UNICORN_VERSION"), (Puma, "puma/const Puma::Const VERSION")],
)
def test_an_unknown_version_is_left_alone(sandbox, kind, version):
    file, module, name = version.split()
    pretend = f'module Unicorn; end; require "{file}"; {module}.send(:remove_const, :{name}); {module}::{name} = "99.0"'
    server = kind(sandbox, workers=1, adapter=EXEC, env={"RUBYOPT": f"-r{sandbox.write('pretend.rb', pretend)}"})
    assert server.report(int(server.post())).items() >= {"adapter": "rack", "drains": "0", "jobs": "0"}.items()
