import shutil
from pathlib import Path

import pytest

import pool
from tests.stand_ins import timed as stand_in
from tests.support import until


class Queue:
    """Steers the stand-in scheduler, and opens pools through it."""

    def __init__(self, folder):
        self.folder = folder

    def open(self, workers=2, **options):
        return pool.open("timed", workers, interface="127.0.0.1", **options)

    def shut(self):
        (self.folder / "closed").touch()

    def reopen(self):
        (self.folder / "closed").unlink()

    def end(self, job, reason):
        stand_in.write(f"{job}.end", reason)

    def submitted(self):
        return sorted(int(path.stem) for path in self.folder.glob("*.job"))

    def living(self):
        return [job for job in self.submitted() if not (self.folder / f"{job}.end").exists()]


@pytest.fixture
def queue(tmp_path, monkeypatch, no_pool):
    (package := tmp_path / "package").mkdir()
    shutil.copy(Path(stand_in.__file__), package / "timed_queue.py")
    (info := package / "timed_queue-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: timed-queue\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[jupyter_pool.schedulers]\ntimed = timed_queue:Timed\n")
    (folder := tmp_path / "queue").mkdir()
    monkeypatch.syspath_prepend(package)
    monkeypatch.setenv("PYTHONPATH", str(package))
    monkeypatch.setenv("TIMED", str(folder))
    yield (made := Queue(folder))
    if current := pool.current():
        current.close()
    until(lambda: not made.living(), "every job to be cancelled")
