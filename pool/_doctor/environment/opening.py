"""The checks at `open`: a warning about core packages, and why a workers' Python did not start."""

import re
import sys

from pool._client.output import say
from pool._client.worker_group import WorkerGroup
from pool._common.errors import PoolWarning
from pool._doctor.environment.collect.elf import read_complaints
from pool._doctor.environment.collect.packages import NEEDED, core_versions
from pool._doctor.environment.report import name_workers
from pool._doctor.environment.rules.common import MISSING_DLL, SIDE_BY_SIDE
from pool._doctor.environment.rules.differences import core_mismatches
from pool._doctor.words import listing
from pool._version import __version__


def check_at_open(worker_group: WorkerGroup) -> None:
    """Warn if the workers' core packages differ from this process's.

    Asks one worker of each host.
    """
    hosts = worker_group.hosts
    first = {host: rank for rank, host in sorted(hosts.items(), reverse=True)}
    asked = sorted(first.values())
    ours = core_versions()
    complaints: dict[str, list[str]] = {}
    for rank, theirs in zip(asked, worker_group.call(core_versions, (), asked), strict=True):
        lines = [
            f"{name} {theirs[name]} (this notebook: {ours[name]})"
            for name in core_mismatches(theirs, ours)
        ]
        lines += [f"no {name}" for name in NEEDED if name in ours and name not in theirs]
        if lines:
            complaints.setdefault(listing(lines), []).append(hosts[rank])
    for complaint, where in complaints.items():
        ranks = [rank for rank, host in hosts.items() if host in where]
        who = f"{name_workers(ranks, where)} {'have' if ranks[1:] else 'has'}"
        say(
            f"{PoolWarning.__name__}: {who} {complaint}. Values may fail to load, or load wrongly. "
            "`%pool doctor env` has the fix.",
            error=True,
        )


def explain_start(text: str, python: str) -> str:
    """The cause and the fix, if the log or the status of a job that ended at once shows them."""
    if "this setup line failed" in text:  # then the complaints are not Python's
        return ""
    version = "{}.{}".format(*sys.version_info)
    wanted = f"a Python {version} that has jupyter-pool {__version__}"
    unmet = read_complaints(text)
    if re.search(r"Unknown option: -P\b", text):
        return (
            f"The workers' Python, {python}, is older than 3.11, and this notebook runs {version}. "
            f"Set `python` to {wanted}."
        )
    if "No module named pool._node" in text:
        return f"The workers' Python, {python}, has an older jupyter-pool. It needs {__version__}."
    if re.search(r"No module named '?pool\b", text):
        return f"The workers' Python, {python}, lacks jupyter-pool. Set `python` to {wanted}."
    if module := re.search(r"No module named '([\w.]+)'", text):
        return (
            f"The workers' Python, {python}, lacks the module {module[1]}. Install jupyter-pool "
            f"there with its dependencies, or set `python` to {wanted}."
        )
    if unmet.libraries:
        return (
            f"The workers' host lacks the shared library {unmet.libraries[0].name}. Load it with "
            "`--setup 'module load NAME'`, or set LD_LIBRARY_PATH with `--env`."
        )
    if unmet.versions:
        need = unmet.versions[0]
        return (
            f"{need.needed_by} needs {need.name}, and {need.library} on the workers' host is too "
            "old. Make the environment on one of the compute nodes, and set `python` to it."
        )
    if _mentions(text, SIDE_BY_SIDE):
        return (
            f"That is Windows error 14001: the node lacks the C runtime that {python} or one of "
            "its DLLs was built for. Install that Visual C++ Redistributable on the compute nodes."
        )
    if _mentions(text, MISSING_DLL[1:]):
        return (
            f"That code means that the node lacks a DLL that {python} needs, most often the C "
            "runtime. Install the Visual C++ Redistributable on the compute nodes."
        )
    return ""


def _mentions(text: str, codes: tuple[int, ...]) -> bool:
    """Whether the text has one of these error or exit codes, as any scheduler prints them.

    A job's id does not count.
    """
    forms = "|".join(f"{code}|{code - 2**32}|0x0*{code:x}" for code in codes)
    return bool(re.search(rf"(error|code|status)[ :=]+({forms})\b", text, re.IGNORECASE))
