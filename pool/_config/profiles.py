"""Profiles, built in or from `[profiles.NAME]` tables in TOML files, and their `Options`."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pool._common.errors import ConfigError
from pool._config.flags import write_flags
from pool._config.options import Options
from pool._config.schedulers import SCHEDULERS, scheduler_named, scheduler_names
from pool._config.table import normalise, read_settings, suggest
from pool._config.values import name_character

FILE_NAME = "pool.toml"
BUILT_IN = "built in"


class ProfileInfo(NamedTuple):
    """A profile as a listing shows it."""

    name: str
    scheduler: str
    source: str
    summary: str


class Profile(NamedTuple):
    """A named table of settings, and where it came from."""

    name: str
    source: str
    table: dict[str, Any]

    def settings(self) -> dict[str, Any]:
        """Read its settings.

        They are checked only on use, so that one profile's mistake leaves the others working.
        """
        settings = read_settings(self.table, f"profile {self.name!r} of {self.source}")
        if "scheduler" not in settings and (scheduler := scheduler_named(self.name)):
            settings["scheduler"] = scheduler
        return settings


def working_folder() -> Path:
    """Return the working folder. Raises ConfigError if it was deleted."""
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise ConfigError("The working folder has been deleted. Change to another one.") from None


def _config_files(folder: Path | None = None) -> list[Path]:
    """The files to read, the one that wins first."""
    if named := os.environ.get("POOL_CONFIG"):
        path = Path(os.path.expanduser(named))
        if not os.path.isfile(path):
            raise ConfigError(
                f"POOL_CONFIG names {path}, which is not a file. Correct or unset it."
            )
        return [path.absolute()]

    import platformdirs

    folders = [
        folder or working_folder(),
        platformdirs.user_config_path("pool", appauthor=False),
        platformdirs.site_config_path("pool", appauthor=False),
    ]
    return [place / FILE_NAME for place in folders if os.path.isfile(place / FILE_NAME)]


def _read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text + "\n")  # so that an error on the last line has a line number
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_advice(text, error)}") from None


def _advice(text: str, error: Exception) -> str:
    """Say how to mend a mistake in TOML.

    The line itself is not shown: it may hold a token, and errors are saved with the notebook.
    """
    place = re.search(r"line (\d+), column (\d+)", str(error))
    line = f"{text}\n".split("\n")[int(place[1]) - 1] if place else ""
    culprit = line[int(place[2]) - 1 :][:1] if place else ""
    if not culprit.isascii():
        name = name_character(culprit)
        return f'That character is {name}: retype the line with plain spaces and " quotes.'
    if line.startswith("```"):
        return "Remove the ``` lines."
    if re.search("overwrite|twice", str(error)):
        return "That name is already defined above: remove or rename one."
    if re.search("Unescaped|hex value", str(error)):
        return "Put text with backslashes in 'single quotes'."
    return 'Correct that line. Text needs quotes, like time = "90m".'


def _read_profiles(path: Path) -> dict[str, Profile]:
    profiles: dict[str, Profile] = {}
    for section, tables in _read_toml(path).items():
        if normalise(section) != "profiles" or not isinstance(tables, dict):
            raise ConfigError(
                f"{path} has {section!r} outside any profile. "
                "Put options under a heading like [profiles.NAME]."
            )
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise ConfigError(
                    f"{path} has {name!r} directly under [profiles]. "
                    "Put options under a heading like [profiles.NAME]."
                )
            if normalise(name) in profiles:
                raise ConfigError(f"{path} defines the profile {name!r} twice. Rename one.")
            profiles[normalise(name)] = Profile(name, str(path), table)
    return profiles


def _all_profiles(schedulers: Iterable[str], folder: Path | None = None) -> dict[str, Profile]:
    profiles = {normalise(name): Profile(name, BUILT_IN, {}) for name in schedulers}
    for path in reversed(_config_files(folder)):
        profiles |= _read_profiles(path)
    return profiles


def find_profile(name: str) -> Profile:
    """Find a profile by its name, or by a scheduler's."""
    profiles = _all_profiles(SCHEDULERS)
    if normalise(name) not in profiles:
        if scheduler := scheduler_named(name):
            return profiles.get(normalise(scheduler)) or Profile(scheduler, BUILT_IN, {})
        names = [profile.name for profile in _all_profiles(scheduler_names()).values()]
        raise ConfigError(
            f"There is no profile {name!r}.{suggest(name, names)} Choose from: {', '.join(names)}; "
            f"or add your own to {os.environ.get('POOL_CONFIG') or FILE_NAME}.{_where_read()}"
        )
    return profiles[normalise(name)]


def _where_read() -> str:
    """Say which files were read.

    A profile that the user has just written is most often in a file that was not read.
    """
    files = _config_files()
    if os.environ.get("POOL_CONFIG"):
        return " While POOL_CONFIG is set, no other file is read."
    here = Path.cwd()
    if here / FILE_NAME in files:
        return f" Read: {', '.join(map(str, files))}."
    if near := sorted(path.name for path in here.glob("*[Pp][Oo][Oo][Ll]*.[Tt][Oo][Mm][Ll]*")):
        return f" {here} has {near[0]}, which is not read: rename it to {FILE_NAME}."
    return f" The working folder, {here}, has no such file."


def list_profiles(folder: Path | None = None) -> list[ProfileInfo]:
    """List the profiles that a process which works in `folder` would find."""
    return [_describe(profile) for profile in _all_profiles(scheduler_names(), folder).values()]


def _describe(profile: Profile) -> ProfileInfo:
    if profile.source == BUILT_IN:
        summary = SCHEDULERS.get(profile.name, "a scheduler from another package")
        return ProfileInfo(profile.name, profile.name, BUILT_IN, summary)
    try:
        settings = profile.settings()
    except ConfigError as error:
        problems = " ".join(str(error).splitlines()[1:])
        return ProfileInfo(profile.name, "?", profile.source, f"unusable: {problems}")
    scheduler = settings.pop("scheduler", "local")
    # Variables often hold tokens, and this listing is saved with the notebook.
    settings["env"] = dict.fromkeys(settings.get("env", ()), "...")
    return ProfileInfo(profile.name, scheduler, profile.source, write_flags(settings))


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
    name = "local" if profile is None else profile
    is_far_sides = "via" in explicit and normalise(name) not in _all_profiles(scheduler_names())
    found = Profile(name, BUILT_IN, {}) if is_far_sides else find_profile(name)
    stored = found.settings()
    settings = stored | explicit | {"env": stored.get("env", {}) | explicit.get("env", {})}
    if "via" not in settings:  # or the home folder is another
        if "folder" in settings:
            raise ConfigError("`folder` goes with `via`. Otherwise workers use the notebook's.")
        for key in {"python", "state_dir"} & settings.keys():
            settings[key] = expand_path(settings[key])
    return Options(profile=found.name, **settings)


def expand_path(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))
