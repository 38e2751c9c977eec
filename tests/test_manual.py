"""The manual's configs pass `watchdog check`, and its links, and those to it from the code, lead somewhere."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from watchdog_sidecar.cli import check
from watchdog_sidecar.config.pools import POOL_READERS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
POOL = "pools:\n  app:\n    runtime: gunicorn\n    max_fds: 10\n"


def name_of(page):
    return str(page.relative_to(ROOT))


def completed(setting):
    """A whole config around a setting that stands in a sentence or a table."""
    key = setting.partition(":")[0]
    if key in ("for", "times", "action", "descendants"):
        return f"{POOL}    max_rss: {{limit: 1GiB, {setting}}}"
    if key == "veto":
        return f"{POOL}    hooks: {{before: {{run: [check], {setting}}}}}"
    if key == "select":
        return POOL.replace("runtime: gunicorn", "match: {cmdline: app}") + f"    {setting}"
    if key in POOL_READERS:
        return re.sub(rf"    {key}:.*\n", "", POOL) + f"    {setting}"
    return f"{setting}\n{POOL}"


def configs(page):
    text = page.read_text()
    blocks = [block for block in re.findall(r"```yaml\n(.*?)```", text, re.S) if re.search("^pools:", block, re.M)]
    # A table's first column can hold another tool's settings.
    ours = re.sub(r"^\|.*?\|", "", text, flags=re.M)
    return blocks + [completed(setting) for setting in re.findall(r"`([a-z_]+: [^`\n]+)`", ours)]


@pytest.mark.parametrize("page", list(filter(configs, PAGES)), ids=name_of)
def test_every_config_is_accepted(tmp_path, page):
    for config in configs(page):
        (path := tmp_path / "watchdog.yaml").write_text(config)
        result = CliRunner().invoke(check.command, ["--config", str(path)])
        assert result.exit_code == 0, f"{config}\n{result.output}"


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_code_names_only_pages_that_exist():
    folders = ROOT / "src", ROOT / "contrib/ruby", ROOT / "harness", ROOT / "benchmarks"
    sources = (path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".rb", ".lua"))
    links = {link for path in sources for link in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text())}
    assert links
    assert [link for link in links if not leads_somewhere(link, ROOT / "README.md")] == []
