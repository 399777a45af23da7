"""A loop's checkpoint, on a worker: a part for each finished chunk, named after its iterations."""

import contextlib
import re
import secrets
from pathlib import Path
from typing import Any, NamedTuple

from pool._checkpoints.folder import Folder
from pool._checkpoints.parts import read_part, write_part
from pool._checkpoints.values import pack_for_checkpoint
from pool._common.errors import ConfigError
from pool._serialization.pickling import unpack
from pool._spmd.current import process
from pool._tasks.protocol import ChunkResult, Seed


class LoopCheckpoint(NamedTuple):
    """Where a loop's chunks go. `seed` is that of the run that began it."""

    folder: str
    parts: str
    seed: Seed | None
    returns_results: bool = True

    def require_shared(self) -> None:
        Folder(self.folder, "loop").require_shared(self.parts, process.host)

    def save(self, start: int, done: int, results: Any) -> None:
        # Not flushed: a part that a crash has damaged is computed again.
        path = self._path(start, done)
        payload, _ = pack_for_checkpoint(results, self.parts, by_name=True)
        draft = path.with_name(f"draft-{secrets.token_hex(8)}")
        with Folder(self.folder, "loop").writing():
            try:
                write_part(draft, payload, flushes=False)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def load(self, start: int, count: int) -> ChunkResult | None:
        """Those iterations' results, if they are there and whole."""
        try:
            payload = read_part(path := self._path(start, count))
        except ConfigError:
            with contextlib.suppress(OSError):
                path.unlink()
            return None
        return ChunkResult(count, 0, unpack(payload))

    def finished(self) -> list[tuple[int, int]]:
        """The saved runs of iterations, in order and apart: each one's start and stop."""
        names = (path.name for path in Path(self.folder, self.parts).iterdir())
        found = (re.fullmatch(r"(\d+)-(\d+)", name) for name in names)
        runs: list[tuple[int, int]] = []
        for start, stop in sorted((int(run[1]), int(run[2])) for run in found if run):
            if not runs or start >= runs[-1][1]:  # a lost worker's chunk may have been cut anew
                runs.append((start, stop))
        return runs

    def _path(self, start: int, count: int) -> Path:
        return Path(self.folder, self.parts, f"{start}-{start + count}")


def open_checkpoint(path: str, digests: dict[str, str], seed: Seed | None) -> LoopCheckpoint:
    """Begin a checkpoint, or check that the one there is of this very loop."""
    folder = Folder(path, "loop")
    manifest = folder.read_to_load()
    if manifest is None or not any((folder.path / manifest.parts).glob("[0-9]*")):
        manifest = folder.commit(folder.begin(), {"digests": digests, "seed": seed}, has_code=True)
    saved = manifest.facts["digests"]
    if differences := [n for n in digests | saved if digests.get(n) != saved.get(n)]:
        raise ConfigError(
            f"{folder.path} holds the results of another loop, so nothing was run. What differs: "
            f"{', '.join(differences)}. Undo that change, or use another folder."
        )
    with folder.writing():
        (folder.path / manifest.parts).mkdir(exist_ok=True)
    return LoopCheckpoint(str(folder.path), manifest.parts, seed and Seed(*manifest.facts["seed"]))
