"""Profiles and options.

The client reads and resolves them, and every other process gets the resulting `Options`. This is
imported at every pool start, so libraries load on first use.
"""

from pool._config.flags import add_option_flags, format_flags
from pool._config.options import Options, Size, from_plain, to_plain
from pool._config.profiles import ProfileInfo, list_profiles, read_level, resolve

__all__ = [
    "Options",
    "ProfileInfo",
    "Size",
    "add_option_flags",
    "format_flags",
    "from_plain",
    "list_profiles",
    "read_level",
    "resolve",
    "to_plain",
]
