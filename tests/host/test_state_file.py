import os
from dataclasses import replace

import pytest

from harness.simulation import config_of
from watchdog_sidecar.host.state_file import StateFile


@pytest.fixture
def complaints():
    return []


@pytest.fixture
def open_state(tmp_path, complaints, monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    config = replace(config_of("runtime: rq, max_age: 1h"), counter_dir=str(tmp_path / "counters"))
    return lambda path="a.yaml", **keys: StateFile(replace(config, **keys), path, complaints.append)


def written(state):
    state.keep("policy", {"until": float("-inf")})
    state.close()
    return state.path


def test_each_config_has_its_own_which_only_its_user_can_touch(open_state, complaints):
    path = written(open_state())
    assert open_state().load() == {"policy": {"until": float("-inf")}}
    assert open_state("b.yaml").load() == {}
    assert (path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777, complaints) == (0o700, 0o600, [])


def test_where_it_is(open_state, tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", f"{tmp_path}/unit:{tmp_path}/other")
    assert open_state().path.parent == tmp_path / "unit"
    assert open_state(state_dir=str(tmp_path / "own")).path.parent == tmp_path / "own"


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-3], lambda text: "", lambda text: text.replace(" 1 ", " 2 "), str.upper]
)
def test_a_damaged_one_costs_one_line(open_state, complaints, damage):
    path = written(open_state())
    path.write_text(damage(path.read_text()))
    assert (open_state().load(), len(complaints)) == ({}, 1)


def test_an_unwritable_one_costs_one_line(open_state, complaints):
    written(open_state(state_dir=os.devnull))
    assert len(complaints) == 1


def test_a_folder_that_another_user_has_put_in_its_way_is_not_used(open_state, complaints, tmp_path):
    state = open_state()
    state.path.parent.parent.mkdir()
    state.path.parent.symlink_to(tmp_path)
    assert not written(state).exists()
    assert "another user" in complaints[0]
