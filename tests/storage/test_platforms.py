"""Safe writing on macOS and Windows, against stand-ins for their system calls."""

import fcntl
import os
import types

import pytest

from jbels.storage import archive


def write_on(platform, path, monkeypatch):
    monkeypatch.setattr(archive, "sys", types.SimpleNamespace(platform=platform))
    with archive.replacing(path) as file:
        file.write(b"new")


def test_macos_empties_the_drives_cache(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    write_on("darwin", tmp_path / "file", monkeypatch)
    archive.sync_folder(tmp_path)
    assert commands == [51, 51]


def test_windows_waits_for_a_reader_but_not_for_ever(tmp_path, monkeypatch):
    def replace_unless_read(draft, path):
        if next(readers, None):
            raise PermissionError(13, "Access is denied")
        replace(draft, path)

    (path := tmp_path / "file").write_bytes(b"old")
    replace, readers = os.replace, iter([True] * 6)
    monkeypatch.setattr(os, "replace", replace_unless_read)
    monkeypatch.setattr(archive, "RETRY_SECONDS", [0] * 3)
    with pytest.raises(OSError, match=r"cannot write .*: Access is denied"):
        write_on("win32", path, monkeypatch)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
    write_on("win32", path, monkeypatch)
    assert path.read_bytes() == b"new"
