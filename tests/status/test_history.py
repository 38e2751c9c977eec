from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from watchdog_sidecar.history import MAX_POINTS, WINDOW, History

MIB = 2**20


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from([1, 1, 1, 7, 100, 5000]), st.integers(1, 9000)), min_size=60, max_size=300))
def test_it_is_bounded_ordered_and_ends_at_the_present_value(changes):
    history, age = History(), 0
    for pause, size in changes:
        age += pause
        history.note(age, size * MIB)
        points = history.points(age)
        agos = [ago for ago, _ in points]
        assert len(points) <= MAX_POINTS and points[-1] == (0, size * MIB)
        assert agos == sorted(agos, reverse=True) and agos[0] <= WINDOW


def test_a_day_of_changes_leaves_the_last_hour_evenly_with_its_peak():
    history = History()
    for age in range(86400):
        history.note(age, (900 if age == 85000 else 100 + age % 2) * MIB)
    points = history.points(86400)
    assert (1400, 900 * MIB) in points
    agos = [ago for ago, _ in points]
    assert agos[0] > 0.9 * WINDOW and max(a - b for a, b in pairwise(agos)) < WINDOW / 7


def test_a_value_that_has_not_changed_for_hours_fills_the_window():
    history = History()
    history.note(1, 50 * MIB), history.note(2, 60 * MIB)
    assert history.points(20000) == [(WINDOW, 60 * MIB)]
