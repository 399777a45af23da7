"""Telling the user how to install this release on a far host."""

import json
import shlex
from pathlib import Path
from urllib.parse import urlsplit

from pool._common.errors import StartError
from pool._state.release import own_release


def missing_error(host: str, python: str, evidence: str = "") -> StartError:
    return mismatch_error(host, f"has no {own_release(with_source=False)} at `{python}`", evidence)


def mismatch_error(host: str, problem: str, evidence: str = "") -> StartError:
    own = own_release(with_source=False)
    home = f"~/.venvs/pool-{own.version}-py{own.python}"
    package, local = _origin(own.version)
    copy = f"    {_copy_command(local, host, package[2:])}\n" if local else ""
    return StartError(
        f"{host} {problem}.{chr(10) * bool(evidence)}{evidence}\nTo make a matching "
        f"environment there, run this in a terminal:\n{copy}    ssh {host}\n"
        "    python3 -m venv ~/.venvs/uv && ~/.venvs/uv/bin/pip install uv\n"
        f"    ~/.venvs/uv/bin/uv venv --python {own.python} --allow-existing {home}\n"
        f"    ~/.venvs/uv/bin/uv pip install --python {home} {shlex.quote(package)}\n"
        "That last command also installs your own libraries, with their names at its end.\n"
        # Without the quotes, a terminal would put this computer's home folder for the tilde.
        f"Then add this, with its quotes, to the line that failed: --python '{home}/bin/python'"
    )


def _copy_command(local: str, host: str, name: str) -> str:
    if name != "jupyter-pool":  # a wheel or an archive
        return f"scp {shlex.quote(local)} {host}:{name}"
    # Unlike scp, this leaves out environments, and does not nest a second copy in the first.
    pack = f"tar -C {shlex.quote(local)} --exclude='./.*' --exclude=node_modules -cf - ."
    return f"{pack} | ssh {host} 'mkdir -p {name} && tar -C {name} -xf -'"


def _origin(version: str) -> tuple[str, str]:
    """What to install on another host to get this copy, and what must first be copied there."""
    from importlib.metadata import PackageNotFoundError, distribution
    from urllib.request import url2pathname

    try:
        recorded = distribution("jupyter-pool").read_text("direct_url.json")
    except PackageNotFoundError:  # it runs from its source
        return "./jupyter-pool", str(Path(__file__).parents[3])
    if recorded is None:  # it came from an index
        return f"jupyter-pool=={version}", ""
    origin = json.loads(recorded)
    url = urlsplit(origin["url"])
    if url.scheme == "file":
        local = Path(url2pathname(url.path))
        return f"./{local.name if 'archive_info' in origin else 'jupyter-pool'}", str(local)
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}", ""
    return origin["url"], ""
