"""Finding the way from a node to the head."""

import sys
from concurrent.futures import ThreadPoolExecutor

from pool._transport.addresses import UNREACHABLE, explain_unreachable, knock

_KNOCK_SECONDS = 5


def find_head(addresses: list[str], port: int) -> tuple[str, str]:
    """The best of the head's addresses that answers, and this node's address towards it."""
    knocking = ThreadPoolExecutor(len(addresses))
    attempts = [knocking.submit(knock, address, port, _KNOCK_SECONDS) for address in addresses]
    knocking.shutdown(wait=False)
    for address, attempt in zip(addresses, attempts, strict=True):
        if attempt.exception() is None:
            return address, attempt.result()
    errors = [attempt.exception() for attempt in attempts]
    tried = "; ".join(f"{a}: {error}" for a, error in zip(addresses, errors, strict=True))
    sys.exit(f"This node {UNREACHABLE} on port {port} ({tried}). {explain_unreachable(errors)}")
