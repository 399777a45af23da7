"""Uses of the standard library's private parts that are shared, or there for speed."""

import functools
import importlib
import os


def raw_environment() -> dict[object, object]:
    """A copy of `os.environ` that is only good for comparing. Decoding it takes far longer."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


# `signal.signal`, without its attempt to turn the old handler into an enum, which is slow.
set_signal_handler = importlib.import_module("_signal").signal


def variables_among(names: tuple[str, ...]) -> dict[str, str]:
    """Those of some environment variables that are set. `os.environ.get` is slow to find none."""
    data = vars(os.environ)["_data"]
    return {name: os.environ[name] for name, key in _keys(names) if key in data}


@functools.cache
def _keys(names: tuple[str, ...]) -> list[tuple[str, object]]:
    return [(name, os.environ.encodekey(name)) for name in names]
