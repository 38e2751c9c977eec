"""The alerts and the dashboard, before a real Prometheus that scrapes the demo."""

import json
import re
import sys
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
import yaml

from harness.contrib import CONTRIB, ROOT, output
from harness.programs import need_module, need_program
from harness.sandbox import Sandbox, free_port, listening
from harness.waiting import wait_for

FOLDER = CONTRIB / "prometheus"
RULES = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
VARIABLES = [variable for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]


def filled_in(expression):
    """As Grafana sends it, with every variable at All."""
    for variable in VARIABLES:
        expression = expression.replace(f"${variable['name']}", variable["allValue"])
    return re.sub(r"\$__(rate_interval|range)", "10m", expression)


def selectors(expression):
    expression = re.sub(r"\w+ (by|without|on) \(.*?\)|\[\w+\]( offset \w+)?", " ", expression)
    return re.findall(r"\b[a-z_]\w*\b(?!\()(?:\{.*?\})?", expression)


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    """Asks a Prometheus that has seen the demo recycle a worker."""
    program = need_program("prometheus", "apt install prometheus")
    need_module("gunicorn")
    port, target = free_port(), f"127.0.0.1:{free_port()}"

    def ask(expression):
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
        reply = connection.getresponse()
        body = reply.read()
        assert reply.status in (200, 503), body  # 503 while it starts
        return json.loads(body)["data"]["result"] if reply.status == 200 else []

    with Sandbox(tmp_path_factory.mktemp("prometheus")) as sandbox:
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(FOLDER / "alerts.yaml")],
            "scrape_configs": [{"job_name": "demo", "static_configs": [{"targets": [target]}]}],
        }
        sandbox.write("prometheus.yaml", json.dumps(config))
        flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
        server = sandbox.start([program, *flags])
        wait_for(lambda: listening(port), server.log.read_text)
        command = [sys.executable, ROOT / "demo/run.py", "--listen", target, "--seconds", 280]
        demo = sandbox.start(command, {"TMPDIR": str(sandbox.folder)})
        wait_for(lambda: ask("increase(watchdog_stop_duration_seconds_count[10m]) > 0"), demo.log.read_text, 240)
        yield ask


def test_the_alerts_pass_their_cases():
    promtool = need_program("promtool", "apt install prometheus")
    assert f"{len(RULES)} rules found" in output(promtool, "check", "rules", FOLDER / "alerts.yaml")
    assert "SUCCESS" in output(promtool, "test", "rules", FOLDER / "alerts_test.yaml")
    cases = (FOLDER / "alerts_test.yaml").read_text()
    assert set(re.findall(r'alertname="(\w+)"', cases)) == {rule["alert"] for rule in RULES}


def test_every_query_runs_and_names_only_series_that_exist(query):
    panels = [filled_in(target["expr"]) for panel in DASHBOARD["panels"] for target in panel["targets"]]
    for expression in panels + [rule["expr"] for rule in RULES]:
        query(expression)
        assert selectors(expression)
        for selector in selectors(expression):
            assert query(selector), f"nothing is called {selector}"
    for variable in VARIABLES:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled_in(variable["query"])).groups()
        assert query(selector)[0]["metric"][label]


def test_every_panel_has_data_and_a_legend(query):
    def with_data(target):
        # Holds and errors are drawn only where there are some.
        results = query(filled_in(target["expr"]).removesuffix(" > 0"))
        return results and results[0]["value"][1] != "NaN" and results

    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            # A recycle that began before the first scrape is no increase, so some panels need the next one.
            results = wait_for(partial(with_data, target), f"data in {panel['title']}")
            assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= results[0]["metric"].keys()


def test_a_misspelt_name_would_be_noticed():
    expression = 'sum by (pool) (rate(a_total{b=~"c|d"}[5m])) > 0 and on (job) upp'
    assert selectors(expression) == ['a_total{b=~"c|d"}', "upp"]
