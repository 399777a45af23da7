"""What can be asked without a pool."""

import time

from pool._common.tables import Table
from pool._config import from_plain, list_profiles
from pool._config.profiles import BUILT_IN
from pool._gpu import visible_gpus
from pool._state.pools import all_records


def gpu_count() -> int:
    """How many GPUs CUDA gives the calling process. CUDA itself is not started here."""
    return len(visible_gpus())


def profiles() -> Table:
    """The profiles that `open` accepts."""
    own_first = sorted(list_profiles(), key=lambda profile: profile.source == BUILT_IN)
    rows = [[p.name, p.scheduler, p.summary, p.source] for p in own_first]
    return Table("", ["profile", "scheduler", "settings", "from"], rows)


def pools() -> Table:
    """This user's open pools."""
    rows = []
    for record in filter(lambda record: record.is_open, all_records()):
        options = from_plain(record.options)
        job = (
            "local" if options.scheduler == "local" else " ".join([options.scheduler, *record.jobs])
        )
        opened = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.opened))
        kept = "yes" if record.keep else "no"
        rows.append([record.name, str(options.workers), job, record.host, opened, kept])
    headers = ["name", "workers", "job", "opened on", "at", "kept"]
    return Table("" if rows else "No pool is open.", headers, rows)
