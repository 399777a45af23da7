"""Stock ipyparallel and Dask clusters, with their defaults."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

WORKERS = 8
# In front of a command that listens on every interface, to give it a network of its own.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]


@contextlib.contextmanager
def ipyparallel_client() -> Iterator[Any]:
    import ipyparallel

    cluster = ipyparallel.Cluster(n=WORKERS, log_level=logging.ERROR)
    cluster.start_cluster_sync()
    try:
        client = cluster.connect_client_sync()
        client.wait_for_engines(WORKERS, timeout=300, interactive=False)
        yield client
        client.close()
    finally:
        cluster.stop_cluster_sync()


@contextlib.contextmanager
def dask_client() -> Iterator[Any]:
    from distributed import Client, LocalCluster

    settings = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=WORKERS, **settings) as cluster, Client(cluster) as client:
        yield client
