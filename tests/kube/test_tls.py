import stat
import tempfile
from pathlib import Path

from autoscaler.kube.tls import private_file


def test_a_key_is_private_and_brief_in_the_systems_own_temporary_folder(tmp_path, monkeypatch):
    """Not in /dev/shm, which macOS lacks."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with private_file(b"key") as name:
        path = Path(name)
        assert (path.parents[1], path.read_bytes()) == (tmp_path, b"key")
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert list(tmp_path.iterdir()) == []
