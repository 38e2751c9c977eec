import errno
import os
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import pytest

from harness.simulation import config_of
from harness.waiting import wait_for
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


@pytest.mark.parametrize("body", [b"[]", b"null", b"[" * 100_000, b"\xff"], ids=lambda body: body[:4])
def test_an_odd_one_with_a_right_checksum_costs_one_line(open_state, complaints, body):
    written(open_state()).write_bytes(b"watchdog-state 1 %08x\n" % crc32(body) + body)
    assert (open_state().load(), len(complaints)) == ({}, 1)


def test_a_failed_save_leaves_no_old_state_and_is_tried_again(open_state, complaints, monkeypatch):
    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    written(open_state())
    monkeypatch.setattr("watchdog_sidecar.host.state_file._RETRY_EVERY", 0.01)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", disk_full)
        open_state().keep("policy", {"paused": False})
        wait_for(lambda: complaints, "the complaint")
        assert open_state().load() == {}
    wait_for(lambda: open_state().load() == {"policy": {"paused": False}}, "the next save")
    assert len(complaints) == 1


def test_one_that_could_not_have_been_kept_up_to_date_is_not_read(open_state, complaints, monkeypatch):
    written(open_state())
    monkeypatch.setattr(os, "access", lambda *_, **__: False)  # as for a disk that has been remounted read-only
    assert open_state().load() == {}
    assert "read-only" in complaints[0]


def test_an_unwritable_one_costs_one_line(open_state, complaints):
    written(open_state(state_dir=os.devnull))
    assert len(complaints) == 1


def test_a_folder_that_another_user_has_put_in_its_way_is_not_used(open_state, complaints, tmp_path):
    state = open_state()
    state.path.parent.parent.mkdir()
    state.path.parent.symlink_to(tmp_path)
    assert not written(state).exists()
    assert "another user" in complaints[0]
