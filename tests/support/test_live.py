import logging
import time

from dsh_support.live import LiveFile


def test_a_file_emptied_in_place_keeps_its_value_only_while_it_may_be_being_saved(
    tmp_path, monkeypatch
):
    path = tmp_path / "keys"
    path.write_text("old")
    live = LiveFile(path, str, logging.getLogger(__name__))
    path.write_text("")
    emptied_ns = path.stat().st_ctime_ns
    monkeypatch.setattr(time, "time_ns", lambda: emptied_ns + 10**9)
    assert live.get() == "old"
    monkeypatch.setattr(time, "time_ns", lambda: emptied_ns + 3 * 10**9)
    assert live.get() == ""
