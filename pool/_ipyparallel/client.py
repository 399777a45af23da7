"""A stock ipyparallel client, for users."""

from typing import Any

import ipyparallel


def connect_client(client_info: dict[str, Any]) -> ipyparallel.Client:
    return ipyparallel.Client(dict(client_info))
