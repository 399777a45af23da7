"""Which packages a process has, and which of them matter most."""

import re
import sys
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
    """Of two copies, the one that an import would find."""
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        try:
            about = distribution.metadata
        except (OSError, ValueError):  # half removed, or not UTF-8
            continue
        if "Name" in about and "Version" in about:
            found.setdefault(re.sub(r"[-_.]+", "-", about["Name"]).lower(), about["Version"])
    return dict(sorted(found.items()))


def loaded() -> dict[str, str]:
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


def is_imported(name: str) -> bool:
    return CORE.get(name, name.replace("-", "_")) in sys.modules


def release(version: str) -> str:
    """Without a build's label: torch 2.9.1+cpu and 2.9.1+cu128 exchange their objects."""
    return version.partition("+")[0]
