import pytest

from watchdog_sidecar.steps import parse_steps, show_steps
from watchdog_sidecar.units import parse_duration, parse_size, show_duration, show_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("512MiB", 2**29), ("512Mi", 2**29), ("512 mb", 512e6), ("512m", 512e6), ("1.5G", 1.5e9), ("2 GIB", 2**31)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("1h30m", 5400), ("1H 30M", 5400), ("2 days", 172800)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-5m", "1e3m", "1,5g", "nan", "m", "5 m 3", "9" * 400 + "m"])
def test_what_is_neither(text):
    for parse in (parse_size, parse_duration):
        with pytest.raises(ValueError, match="Write"):
            parse(text)


def test_figures_as_logs_show_them():
    assert [show_size(size) for size in (900, 531 * 2**20, 1.5 * 2**30)] == ["900 B", "531 MiB", "1.5 GiB"]
    assert [show_duration(s) for s in (0.04, 1.94, 59.97, 8040, 90000)] == ["40ms", "1.9s", "1m", "2h14m", "1d1h"]


def test_steps_in_any_letter_case():
    steps = parse_steps("sigQuit, IDLE 1H, term X2 EVERY 1S, Parent:usr1")
    assert show_steps(steps) == "QUIT, idle 1h, TERM, 1s, TERM, parent:USR1"
