"""Children that the user's code forks on a worker."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator

from pool._worker.output import WorkerOutput


@contextlib.contextmanager
def ending_forks(output: WorkerOutput) -> Iterator[None]:
    """End a forked child where the user's code ends, with the status that a script would have.

    If it ran on, it would hang in ZeroMQ, or take its parent's messages.
    """
    pid, status = os.getpid(), 1
    try:
        yield
        status = 0
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            status = (leaving.code or 0) % 256
        elif os.getpid() != pid:
            print(leaving.code, file=sys.stderr)
        raise
    except BaseException:
        if os.getpid() != pid:
            traceback.print_exc()
        raise
    finally:
        if os.getpid() != pid:
            output.flush()
            os._exit(status)
