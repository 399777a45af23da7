"""What can be asked without a pool."""

import time

from pool._common.ranks import renewals_left
from pool._common.tables import Table
from pool._config import from_plain, list_profiles
from pool._config.profiles import BUILT_IN
from pool._config.table import read_settings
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


def pools(via: str | None = None, *, python: str | None = None) -> Table:
    """This user's open pools. With `via`, those on that host, as its `python` finds them."""
    if via is None:
        records = [record for record in all_records() if record.is_open]
    else:
        from pool._client.via import mirror

        with mirror.linked(read_settings({"via": via})["via"], python) as link:
            records = list(map(mirror.read_far_record, link.call("open_pools")))
    rows = []
    for record in records:
        options = from_plain(record.options)
        job = " ".join([options.scheduler, *record.living_jobs.values()])
        job = "local" if options.scheduler == "local" else job
        job += f", {renewals_left(record.renewals)}" if options.renew else ""
        opened = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.opened))
        kept = "yes" if record.keep else "no"
        rows.append(
            [
                record.name,
                str(record.workers),
                job,
                options.via if record.is_mirror else record.host,
                opened,
                kept,
            ]
        )
    headers = ["name", "workers", "job", "opened on", "at", "kept"]
    return Table("" if rows else "No pool is open.", headers, rows)
