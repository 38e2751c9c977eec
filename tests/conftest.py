import compileall
import os
import signal

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

import watchdog_sidecar
from harness.programs import UNINSTALLABLE
from harness.sandbox import Sandbox

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever modules are loaded, so a test's examples would depend on what ran
# before it. No setting turns that off.
providers.is_local_module_file = lambda _: False

# `make test &` and nohup ignore these. Children would inherit that, but they do not inherit a handler.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_configure():
    # As pip does for a wheel. Under PYTHONDONTWRITEBYTECODE, every start of the watchdog would compile it anew.
    compileall.compile_dir(watchdog_sidecar.__path__[0], quiet=1)


@pytest.fixture
def sandbox(tmp_path_factory):
    # A short name, since servers put Unix sockets there, whose paths have a limit.
    with Sandbox(tmp_path_factory.mktemp("box")) as box:
        yield box


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and UNINSTALLABLE not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"a skip fails in CI: {report.longrepr}"
    return report
