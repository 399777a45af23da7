"""A stock ipyparallel client for a pool's controller."""

from typing import Any

import ipyparallel

from pool._wire import Keys


def connect_client(client_info: dict[str, Any], keys: Keys) -> ipyparallel.Client:
    return ipyparallel.Client(
        dict(client_info),
        curve_publickey=keys.public.encode(),
        curve_secretkey=keys.secret.encode(),
    )
