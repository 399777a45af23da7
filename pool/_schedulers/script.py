"""The shell lines that start a supervisor on one node, for any scheduler."""

import os
import re
from pathlib import Path
from shlex import join, quote

from pool._schedulers.base import JobRequest

# `module` and `conda` are shell functions, and scripts do not read the user's start-up files.
_SHELL_FUNCTIONS = {
    r"\b(module|ml)\s": """\
for pool_init in "${MODULESHOME-}/init/bash" /etc/profile.d/{lmod,modules}.sh; do
    declare -F module >/dev/null || { [ -r "$pool_init" ] && source "$pool_init"; }
done""",
    r"\bconda\s+(de)?activate\b": 'eval "$("${CONDA_EXE:-conda}" shell.bash hook 2>/dev/null)"',
    r"\b(micro)?mamba\s+(de)?activate\b": (
        'eval "$("${MAMBA_EXE:-$(type -P micromamba mamba | head -n 1)}" '
        'shell hook --shell bash 2>/dev/null)"'
    ),
}

# Not `set -e`: sourced files and shell functions run commands that fail harmlessly.
# The pause lets the message out: srun may drop the last output of a task that has failed.
_STOP_ON_FAILURE = """\
trap 'echo "pool: this setup line failed (exit code $?): $pool_line" >&2
sleep 0.5 2>/dev/null; exit 1' EXIT
trap 'pool_status=$?; ((${#BASH_SOURCE[@]} > 1)) || exit $pool_status' ERR"""


# A wrapper may clean the environment. These say where in its job a supervisor is.
_KEEP_VARIABLES = """\
pool_kept=()
for pool_name in $(compgen -e); do case $pool_name in *JWT* | *TOKEN* | *PASSWORD*) ;;
    SLURM* | PBS_* | LSB_* | SGE_* | PE_* | NSLOTS | JOB_ID | _CONDOR_* | CCP_* | CUDA_* | POOL_*)
        pool_kept+=("$pool_name=${!pool_name}") ;;
esac; done"""


def launch_lines(request: JobRequest, *, shared: bool = True) -> list[str]:
    """Write the lines that start a supervisor.

    Unless files are `shared`, a node that lacks the notebook's folder stays where it is.
    """
    options = request.options
    enter = f"cd -- {quote(str(request.cwd))} {'|| exit' if shared else '2>/dev/null || true'}"
    lines = [enter, *(f"export {name}={quote(text)}" for name, text in options.env.items())]
    if options.setup:
        setup = "\n".join(options.setup)
        lines += [code for use, code in _SHELL_FUNCTIONS.items() if re.search(use, setup)]
        lines.append(_STOP_ON_FAILURE)
        lines += [f'pool_line={quote(line)}; eval "$pool_line"' for line in options.setup]
        lines += ["trap - ERR EXIT", enter]
    command = join([request.python, *request.arguments])
    if options.wrapper and not request.once:
        lines.append(_KEEP_VARIABLES)
        command = f'{join(options.wrapper)} env "${{pool_kept[@]}}" {command}'
    return [*lines, f"exec -- {command}"]


def launch_apart(request: JobRequest) -> list[str]:
    """Write those lines for a node that shares no files.

    The ticket must wait on descriptor 3, safe from setup.
    """
    *lines, start = launch_lines(request.with_ticket("-"), shared=False)
    advice = quote(
        f"pool: this machine has no {request.python}. Install jupyter-pool on it, and name its "
        "Python with --python."
    )
    found = f"command -v -- {quote(request.python)} >/dev/null || {{ echo {advice}; exit 127; }}"
    return [*lines, *([] if request.options.wrapper else [found]), f"{start} <&3 3<&-"]


def script_path(request: JobRequest) -> Path:
    return request.folder / "job.sh"


def save_script(request: JobRequest, script: str) -> Path:
    """Save the job script.

    It is owner-only, and never on a command line, because `env` may hold tokens.
    """
    return save_private(script_path(request), script)


def environment_path(request: JobRequest) -> Path:
    return request.folder / "environment.sh"


def save_environment(request: JobRequest, left_out: str) -> None:
    """The job's variables, apart from those whose names match `left_out`, as a script.

    A scheduler's own way to pass them shows them, tokens included, to anyone who lists the job.
    """
    lines = (
        f"export {name}={quote(text)}\n"
        for name, text in (request.environment or os.environ).items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not re.fullmatch(left_out, name)
    )
    save_private(environment_path(request), "".join(lines))


def save_private(path: Path, text: str) -> Path:
    """Write a file that only its owner can read."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(os.fsencode(text))
    return path
