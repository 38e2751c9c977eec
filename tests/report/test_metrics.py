import re
from pathlib import Path

from harness.simulation import MIB, Machine
from watchdog_sidecar import __version__
from watchdog_sidecar.report.metrics import Metrics

GOLDEN = Path(__file__).with_name("metrics.txt")


def after_one_recycle():
    machine = Machine("web: {match: {cmdline: app}, max_rss: 100MiB, max_age: 6h, max_jobs: 500}\n")
    metrics = Metrics(machine.config, lambda: 0)
    _, [worker, _] = machine.server(2)
    machine.run(2).report(worker, jobs=42)
    worker.rss = 150 * MIB
    for event in machine.run(5).events:
        metrics.take(event)
    return metrics.render(machine.loop.snapshot("none")).decode()


def test_the_whole_page():
    def rounded(text):
        return re.sub(r" (\d+\.\d\d)\d+$", r" \1", text.replace(__version__, "VERSION"), flags=re.M)

    assert rounded(after_one_recycle()) == GOLDEN.read_text()


def test_the_manual_lists_every_metric():
    manual = (GOLDEN.parents[2] / "docs/metrics.md").read_text()
    assert set(re.findall(r"# TYPE (\w+)", GOLDEN.read_text())) == set(re.findall(r"`(watchdog_\w+)", manual))
