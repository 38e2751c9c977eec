import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from watchdog_sidecar.cli import main
from watchdog_sidecar.config.document import ConfigError
from watchdog_sidecar.config.load import parse
from watchdog_sidecar.report.explain import explain

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "watchdog.yaml.example").read_text()
WEB = "pools:\n  web:\n    runtime: gunicorn\n"


def read(text):
    return parse("/etc/w.yaml", text if isinstance(text, bytes) else text.encode())


def check(tmp_path, text):
    (tmp_path / "w.yaml").write_text(text)
    return CliRunner().invoke(main, ["check", "--config", str(tmp_path / "w.yaml")])


def test_check_prints_every_effective_limit(tmp_path):
    result = check(tmp_path, EXAMPLE)
    lines = [" ".join(line.split()) for line in result.output.splitlines()]
    assert result.exit_code == 0
    for line in (
        "max_rss 400 MiB..500 MiB",
        "runaway (2x) 800 MiB..1000 MiB",
        "max_age 6h..8h",
        "max_job_rss 2 GiB, for ReportJob",
        "stop QUIT, 20s, TERM, 1s, TERM, 1s, TERM, 5s, KILL",
    ):
        assert line in lines


def test_every_mistake_is_refused_with_its_line_and_what_to_do(tmp_path):
    result = check(tmp_path, f"{WEB}    max_rss: 100\n    max_age: 1:30\n    max_rs: 1GiB\n")
    assert result.exit_code == 2
    assert sorted(result.output.replace(f"{tmp_path}/", "").splitlines()) == [
        "w.yaml:4: pools.web.max_rss: 100 has no unit. Write 100MiB, or whichever unit you mean",
        "w.yaml:5: pools.web.max_age: '1:30' is not a duration. Write it like 500ms, 90s or 1h30m",
        "w.yaml:6: pools.web.max_rs: unknown key. Did you mean max_rss?",
    ]


@pytest.mark.parametrize(
    ("lines", "line", "words"),
    [
        ("max_rss: 2GiB..1GiB", 4, "Write 1GiB..2GiB"),
        ("max_rss: 1GiB\nmax_rss: 2GiB", 5, "repeats the key of line 4"),
        ("max_rss: 0MiB", 4, "would stop every worker"),
        ("max_rss: 120%", 4, "100% or less"),
        ("max_rss: [1GiB, 2GiB]", 4, "For a range write 1GiB..2GiB"),
        ("max_rss: {for: 1m}", 4, "Add `limit:`"),
        ("max_rss:", 4, "has no value"),
        ("max_jobs: 1.5", 4, "not a whole number"),
        ("max_cpu: 90", 4, "Write it like 85%"),
        ("max_growth: 1x", 4, "above 1x"),
        ("max_rss: off", 2, "has no rule"),
        ("max_age: 1h\nstop: [TREM]", 5, "is not a step"),
        ("max_age: 1h\nstop: [TERM, 30, KILL]", 5, "Write 30s"),
        ("max_age: 1h\nstop: [30s]", 5, "sends no signal"),
        ("max_age: 1h\nmatch: {cmdline: '('}", 5, "not a regular expression"),
        ('max_age: 1h\nmatch: {cmdline: "a\\.b"}', 5, "single quotes"),
        ("max_age: 1h\nmatch: {cmdline: '(?a)(?u)x'}", 5, "not a regular expression"),
        ("max_age: 1h\nmatch: {user: no-such-user}", 5, "numeric uid"),
        ("max_age: 1h\nhooks: {before: echo hi}", 5, "no shell is used"),
        ("max_age: 1h\nselect: top", 5, "Remove `select`"),
        ("max_age: 1h\n\tmax_rss: 1GiB", 5, "a tab"),
    ],
)
def test_mistakes(lines, line, words):
    with pytest.raises(ConfigError, match=rf"^/etc/w.yaml:{line}: .*{re.escape(words)}"):
        read(WEB + "".join(f"    {each}\n" for each in lines.split("\n")))


def test_a_pool_needs_something_to_match_on():
    with pytest.raises(ConfigError, match="has nothing to match on"):
        read("pools: {all: {max_rss: 1GiB, match: {exclude: {name: sshd}}}}")


def test_a_missing_file_is_one_line(tmp_path):
    result = CliRunner().invoke(main, ["--config", str(tmp_path / "none.yaml")])
    assert (result.exit_code, result.output) == (
        2,
        f"{tmp_path}/none.yaml: cannot read it: No such file or directory\n",
    )


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("  ", " \N{NO-BREAK SPACE}"),
        f"---\n{EXAMPLE.rstrip()}",
        EXAMPLE.replace("MiB", " mib").replace("QUIT", "sigquit").replace("gunicorn", "Gunicorn"),
        EXAMPLE.replace("3072..4096", '"3072 .. 4096"'),
    ],
    ids=["bom", "utf-16", "crlf", "no-break spaces", "marker", "letter case", "quotes"],
)
def test_the_example_as_people_save_it(saved):
    assert list(explain(read(saved))) == list(explain(read(EXAMPLE)))


def test_defaults_anchors_and_merge_keys():
    config = read("""
        x-small: &small {max_rss: 1MB, max_jobs: "5"}
        defaults: {runtime: gunicorn, max_age: 1h..2h, max_rss: 9MB}
        pools:
          a:
          b: {<<: *small, max_jobs: 7, max_age: off}
    """)
    limits = [{rule.kind.key: rule.high for rule in pool.rules} for pool in config.pools]
    assert limits == [{"max_rss": 9e6, "max_age": 7200}, {"max_rss": 1e6, "max_jobs": 7}]


def test_a_single_age_is_spread_over_its_last_tenth():
    [rule] = read(f"{WEB}    max_age: 10h").pools[0].rules
    assert (rule.low, rule.high) == (9 * 3600, 10 * 3600)


def test_relative_paths_start_at_the_file():
    config = read("counter_dir: c\npools: {p: {match: {pidfile: ../run/a.pid}, max_age: 1h}}")
    assert (config.counter_dir, config.pools[0].match.pidfile) == ("/etc/c", "/run/a.pid")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * 300_000, "larger than 256 KiB"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "100,000 values"),
        ("a: &a [*a]", "more than 32 deep"),
        ("[" * 100_000, "more than 32 deep"),
        ("pools: \xe9".encode("latin-1"), "Save the file as UTF-8"),
    ],
    ids=["size", "aliases", "cycle", "depth", "encoding"],
)
def test_limits(text, words):
    with pytest.raises(ConfigError, match=words):
        read(text)


@given(st.integers(0, len(EXAMPLE)), st.integers(0, 30), st.text(":-[]{}&*!|'\"#%., \n0x", max_size=4))
def test_any_edit_gives_a_config_or_a_message(at, cut, typed):
    try:
        outcome = next(explain(read(EXAMPLE[:at] + typed + EXAMPLE[at + cut :])))
    except ConfigError as error:
        outcome = str(error)
    assert re.match(r"ok: |/etc/w.yaml:\d+: ", outcome)
