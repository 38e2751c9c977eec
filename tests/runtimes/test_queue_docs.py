"""Every config in the queue pages and the migration guide passes `watchdog check`."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from watchdog_sidecar.cli import check
from watchdog_sidecar.config.pools import POOL_READERS

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ["migrating.md", "runtimes/jobs.md", "runtimes/resque.md", "runtimes/rq.md", "runtimes/celery.md"]
PAGES += ["runtimes/asgi.md", "runtimes/sidekiq-dramatiq-huey.md"]
POOL = "pools:\n  app:\n    match: {cmdline: app}\n    max_fds: 10\n"


def completed(setting):
    """A whole config around a setting that stands in a sentence or a table."""
    key = setting.partition(":")[0]
    if key in ("for", "times", "action", "descendants"):
        return f"{POOL}    max_rss: {{limit: 1GiB, {setting}}}"
    if key in POOL_READERS:
        return re.sub(rf"    {key}:.*\n", "", POOL) + f"    {setting}"
    return f"{setting}\n{POOL}"


def configs(page):
    text = (DOCS / page).read_text()
    # A table's first column holds the other tool's settings.
    ours = re.sub(r"^\|.*?\|", "", text, flags=re.M)
    settings = re.findall(r"`([a-z_]+: [^`\n]+)`", ours)
    return re.findall(r"```yaml\n(.*?)```", text, re.S) + [completed(setting) for setting in settings]


@pytest.mark.parametrize("page", PAGES)
def test_every_config_is_accepted(tmp_path, page):
    assert configs(page)
    for config in configs(page):
        (path := tmp_path / "watchdog.yaml").write_text(config)
        result = CliRunner().invoke(check.command, ["--config", str(path)])
        assert result.exit_code == 0, f"{config}\n{result.output}"
