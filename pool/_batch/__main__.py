"""`python -m pool._batch FOLDER [RENEWALS]`: what a submitted run's job does."""

import os
import sys
from pathlib import Path

from pool._batch.runner import Signals, carry_out, take_over
from pool._state.runs import read_run


def main(folder: Path, renewals: int = 0) -> int:
    signals = Signals()
    if not folder.is_dir():
        sys.exit(
            f"This node cannot see {folder}. Before `pool submit`, set POOL_STATE_DIR to a folder "
            "that the compute nodes share."
        )
    # Not every scheduler hands the submitter's environment on.
    os.environ["POOL_STATE_DIR"] = str(folder.parent.parent)
    run = take_over(read_run(folder), renewals) if renewals else read_run(folder)
    return 0 if run and carry_out(run, signals).state == "finished" else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), *map(int, sys.argv[2:])))
