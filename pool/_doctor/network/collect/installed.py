"""The MPI library and launcher that a pool on this host would get."""

import json
import re
import shlex
import sys
from collections.abc import Mapping

from pool._common.errors import StartError
from pool._doctor.network.collect.side_jobs import find_ms_mpi, run_briefly
from pool._doctor.network.facts import Library
from pool._doctor.words import listing

_SECONDS = 60
_MARKER = "pool library: "


def library_from(facts: Mapping[str, str]) -> Library:
    """Make a `Library` from a worker's `mpi` facts."""
    first_line = " ".join(facts["library"].strip().partition("\n")[0].split())
    version = first_line.partition(", package:")[0].replace(" Version:", "")
    launcher = (facts.get(f"launcher{part}", "") for part in ("", "_kind", "_version"))
    return Library(facts["vendor"], version, facts["file"], *launcher)


def look() -> tuple[Library, str]:
    """Find this host's MPI library and launcher, and the reason if no library loads."""
    # In a child: a library cannot be unloaded, and a broken one ends the process.
    status, output = run_briefly([sys.executable, "-P", "-m", __name__], _SECONDS)
    for line in output.splitlines():
        if line.startswith(_MARKER):
            return library_from(json.loads(line.removeprefix(_MARKER)) | _launcher()), ""
    ending = f"loading it took over {_SECONDS} s" if status is None else f"exit code {status}"
    reason = " ".join(output.split())[-500:] or ending
    return library_from({"vendor": "", "library": "", "file": ""} | _launcher()), reason


def _launcher() -> dict[str, str]:
    if sys.platform == "win32":
        if (mpiexec := find_ms_mpi()) is None:
            return {}
        title = run_briefly([mpiexec], _SECONDS)[1].strip().partition("\n")[0].strip()
        return {"launcher": mpiexec, "launcher_kind": "msmpi", "launcher_version": title}
    from pool._mpi.launchers import find_launcher

    try:
        found = find_launcher(())
    except StartError:
        return {}
    words = shlex.join(found.words)
    return {"launcher": words, "launcher_kind": found.kind, "launcher_version": found.version}


def _print_library() -> None:
    from pool._worker.mpi.world import describe_library

    try:
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        # mpi4py gives a line for each place that it tried.
        absent = listing(re.findall(r"([^\s/]+): cannot open shared object file", str(error)))
        sys.exit(f"mpi4py is installed, but cannot find {absent}" if absent else str(error))
    print(f"\n{_MARKER}{json.dumps(describe_library(MPI))}")


if __name__ == "__main__":
    _print_library()
