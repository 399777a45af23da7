"""From a profile and the caller's options to `Options`."""

from collections.abc import Mapping

from pool._common.errors import ConfigError
from pool._config.options import Options
from pool._config.profiles import find_profile
from pool._config.table import read_settings


def read_level(value: object) -> str | int:
    """Read a priority as a user writes it."""
    level: str | int = read_settings({"priority": str(value)})["priority"]
    return level


def resolve(
    profile: str | None,
    workers: int | str | tuple[int, int] | None,
    overrides: Mapping[str, object],
) -> Options:
    """Combine a profile with the caller's options.

    Explicit values replace the profile's, except that `env` is merged variable by variable.
    """
    if profile is not None and not isinstance(profile, str):
        raise ConfigError(
            f"A profile is a name, not {profile!r}. To give a size, write workers={profile!r}."
        )
    explicit = read_settings(overrides)
    if workers is not None:
        size = read_settings({"workers": workers})["workers"]
        if explicit.setdefault("workers", size) != size:
            raise ConfigError(
                f"The size is given twice, as {size} and {explicit['workers']}. Remove one."
            )
    found = find_profile("local" if profile is None else profile)
    stored = found.settings()
    env = stored.get("env", {}) | explicit.get("env", {})
    return Options(profile=found.name, **(stored | explicit | {"env": env}))
