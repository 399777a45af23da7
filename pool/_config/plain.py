"""`Options` as JSON-able data, for the pool's other processes and its record on disk."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pool._config.options import Options, Size

# Release 0.1 fails on a field that it does not know, so these are stored only when they are set.
_AFTER_FIRST_RELEASE = ("gpu_model", "gpu_order", "poll")


def to_plain(options: Options) -> dict[str, Any]:
    """Turn options into data that JSON can hold."""
    plain = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(options).items()}
    if options.idle_timeout == math.inf:
        plain["idle_timeout"] = "never"  # JSON has no infinity
    for key in _AFTER_FIRST_RELEASE:
        if plain[key] == getattr(Options, key):
            del plain[key]
    return plain


def from_plain(plain: Mapping[str, Any]) -> Options:
    """Rebuild the options that `to_plain` was given."""
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in plain.items()}
    if fields.get("workers"):
        fields["workers"] = Size(**fields["workers"])
    if fields.get("idle_timeout") == "never":
        fields["idle_timeout"] = math.inf
    return Options(**fields)
