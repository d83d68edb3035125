import logging
import os
import time

import pytest

from dsh_support.live import LiveFile


def test_a_file_emptied_in_place_keeps_its_value_only_while_it_may_be_being_saved(
    tmp_path, monkeypatch
):
    path = tmp_path / "keys"
    path.write_text("old")
    live = LiveFile(path, str, logging.getLogger(__name__))
    path.write_text("")
    emptied_ns = path.stat().st_mtime_ns
    monkeypatch.setattr(time, "time_ns", lambda: emptied_ns + 10**9)
    assert live.get() == "old"
    monkeypatch.setattr(time, "time_ns", lambda: emptied_ns + 3 * 10**9)
    assert live.get() == ""


@pytest.mark.parametrize("same_tick", [False, True])
def test_an_edit_to_the_same_length_is_noticed_where_ctime_is_the_creation_time(
    tmp_path, monkeypatch, same_tick
):
    real_stat = os.stat

    def windows_stat(path, **options):
        stat = real_stat(path, **options)
        return os.stat_result(stat, {"st_ctime_ns": 1, "st_mtime_ns": stat.st_mtime_ns})

    path = tmp_path / "keys"
    path.write_text("old")
    now_ns = time.time_ns()
    written_ns = now_ns - (0 if same_tick else 3600 * 10**9)
    os.utime(path, ns=(written_ns, written_ns))
    monkeypatch.setattr(os, "stat", windows_stat)
    monkeypatch.setattr(time, "time_ns", lambda: now_ns)
    live = LiveFile(path, str, logging.getLogger(__name__))
    path.write_text("new")
    if same_tick:
        os.utime(path, ns=(written_ns, written_ns))
    assert live.get() == "new"
