import tempfile
import time

from cudagen.generator.system.scratch import run_folder


def test_a_folder_with_no_lock_stops_the_sweep_only_for_a_day(tmp_path, monkeypatch):
    unlocked, launchers = tmp_path / "cudagen-abcdefgh", tmp_path / f"cudagen-{0:032}"
    unlocked.mkdir()
    launchers.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with run_folder():
        assert launchers.exists()
    tomorrow = time.time_ns() + 25 * 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: tomorrow)
    with run_folder():
        assert (unlocked.exists(), launchers.exists()) == (True, False)
