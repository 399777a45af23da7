"""Which packages a process has, and which of them matter most."""

import re
import sys
from collections.abc import Iterable
from importlib import metadata

# By distribution, its module. Workers cannot do without these.
NEEDED = {
    "numpy": "numpy",
    "cloudpickle": "cloudpickle",
    "dask": "dask",
    "distributed": "distributed",
    "ipyparallel": "ipyparallel",
}
# The others are here because their objects are often sent, and their pickles suit one version.
CORE = NEEDED | {
    "pandas": "pandas",
    "pyarrow": "pyarrow",
    "scikit-learn": "sklearn",
    "scipy": "scipy",
    "torch": "torch",
    "xarray": "xarray",
}


def installed() -> dict[str, str]:
    """Give each installed package's version.

    Of two copies, the one that an import would find counts.
    """
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        try:
            about = distribution.metadata
        except (OSError, ValueError):  # half removed, or not UTF-8
            continue
        if "Name" in about and "Version" in about:
            found.setdefault(_normal(about["Name"]), about["Version"])
    return dict(sorted(found.items()))


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def from_source() -> tuple[str, ...]:
    """List the packages that were installed from a folder or a URL.

    Asking pip for one of these by its name could install a stranger's package.
    """
    return tuple(
        sorted(
            _normal(distribution.name or "")
            for distribution in metadata.distributions()
            if distribution.read_text("direct_url.json")
            and (distribution.read_text("INSTALLER") or "").strip() != "conda"
        )
    )


def requirements(modules: Iterable[str]) -> dict[str, str]:
    """By module, the package that provides it here, with its version."""
    providers, versions, own = metadata.packages_distributions(), installed(), from_source()
    found = {}
    for module in modules:
        names = {_normal(name) for name in providers.get(module.partition(".")[0], ()) if name}
        if len(names) == 1 and (name := names.pop()) in versions and name not in own:
            found[module] = f"{name}=={release(versions[name])}"
    return found


def loaded() -> dict[str, str]:
    """Give the running version of each core package that is imported."""
    versions = {
        name: getattr(sys.modules.get(module), "__version__", None) for name, module in CORE.items()
    }
    return {name: str(version) for name, version in versions.items() if version}


def core_versions() -> dict[str, str]:
    """What each core package is, or would be once imported. Cheap enough for every `open`."""
    versions = loaded()
    for name in CORE.keys() - versions.keys():
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions


def imported() -> tuple[str, ...]:
    """List the imported packages, even those whose module has another name, as Pillow's has.

    It reads every list of files.
    """
    providers = metadata.packages_distributions()
    # Several packages share a namespace such as `google`, which says nothing of any one of them.
    sole = ({*providers[module]} for module in providers if module in sys.modules)
    return tuple(sorted({_normal(names.pop() or "") for names in sole if len(names) == 1}))


def is_imported(name: str) -> bool:
    """Guess quickly, from its name, whether a package is imported."""
    return CORE.get(name, name.replace("-", "_")) in sys.modules


def release(version: str) -> str:
    """Drop a version's build label: torch 2.9.1+cpu and 2.9.1+cu128 exchange their objects."""
    return version.partition("+")[0]
