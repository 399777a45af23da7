"""The order in which a checkpoint reaches the disk."""

import os

from pool._checkpoints.folder import Folder


def test_the_old_parts_go_only_once_the_new_names_are_on_the_disk(tmp_path, monkeypatch):
    folder, flushes = Folder(tmp_path, "block"), []
    folder.commit(old := folder.begin(), {})
    new = folder.begin()

    def note(descriptor):
        flushes.append(
            (os.fstat(descriptor).st_ino, folder.read().parts, (tmp_path / old).exists())
        )

    monkeypatch.setattr(os, "fsync", note)
    folder.commit(new, {})
    assert ((tmp_path / new).stat().st_ino, old, True) in flushes
    assert flushes[-1] == (tmp_path.stat().st_ino, new, True)
    assert not (tmp_path / old).exists()
