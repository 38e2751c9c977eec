"""
A test names its scenario with the mark `scenario`, and gets what came of it as `result`. Only the scenarios of the
chosen tests are played, side by side in a few guests, so do not run these tests with xdist.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.guest.machine import run_guest, shared_out
from tests.conftest import pytest_runtest_makereport  # noqa: F401  (a skip fails in CI)


def pytest_addoption(parser):
    parser.addoption("--guests", type=int, default=2, help="how many guests run at a time; each takes a core")


def pytest_configure(config):
    config.addinivalue_line("markers", "scenario(scenario, control=None): what the guest plays for this test")


def pytest_collection_modifyitems(items):
    for item in items:
        item.extra_keyword_matches |= {_scenario(item).name, f"boot_{_scenario(item).boot}"}
        # The first test of a boot waits for all of it. The guest has a time limit of its own.
        item.add_marker(pytest.mark.timeout(0))


def _scenario(item):
    return item.get_closest_marker("scenario").args[0]


@pytest.fixture(scope="session")
def guests(request):
    """{scenario's name: the future results of its guest}"""
    marks = (mark for item in request.session.items for mark in item.iter_markers("scenario"))
    scenarios = {scenario.name: scenario for mark in marks for scenario in mark.args}
    pool = ThreadPoolExecutor(request.config.getoption("--guests"))
    futures = {}
    for number, share in enumerate(shared_out(list(scenarios.values()))):
        future = pool.submit(run_guest, f"{share[0].boot}-{number}", share)
        futures |= {scenario.name: future for scenario in share}
    yield futures
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def result(request, guests):
    return _result_of(_scenario(request.node), guests)


@pytest.fixture
def control(request, guests):
    """What came of the mark's second scenario."""
    return _result_of(request.node.get_closest_marker("scenario").args[1], guests)


def _result_of(scenario, guests):
    result = guests[scenario.name].result()[scenario.name]
    print(result.report())  # pytest shows it if the test fails
    return result
