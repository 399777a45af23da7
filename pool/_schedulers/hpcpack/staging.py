"""The script and the ticket, in a folder that the nodes can read.

Neither goes through the API: whoever can list a job sees its command lines and its variables.
"""

import os
import re
import shlex
import shutil
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from pool._common.errors import ConfigError, SchedulerError
from pool._config.options import Options
from pool._schedulers.base import JobRequest
from pool._schedulers.script import launch_lines

TASK = "POOL_TASK"  # counts from 0

_BASH_START = f"""\
#!/bin/bash
exec 2>&1
export {TASK}=$1
if [ -n "${{CCP_GPUIDS-}}" ]; then
    export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=${{CCP_GPUIDS// /,}}
fi"""
_CMD_START = f"""\
@echo off
chcp 65001 >nul
setlocal DisableDelayedExpansion
set {TASK}=%1
if not defined CCP_GPUIDS goto pool_enter
set CUDA_DEVICE_ORDER=PCI_BUS_ID
set CUDA_VISIBLE_DEVICES=%CCP_GPUIDS: =,%
:pool_enter"""


def is_windows(python: str) -> bool:
    """Whether the nodes run Windows, which the path of the workers' Python tells."""
    if "\\" in python or re.match("[A-Za-z]:", python) or python.lower().endswith(".exe"):
        return True
    return os.name == "nt" and not python.startswith("/")


def _folders(request: JobRequest) -> tuple[Path, PurePath]:
    """The same folder as this machine and the nodes spell it."""
    flavour = PureWindowsPath if is_windows(request.python) else PurePosixPath
    if not request.options.shared_folder:
        return request.folder, flavour(request.folder)
    here, there = split_share(request.options)
    return here / request.job_name, flavour(there) / request.job_name


def split_share(options: Options) -> tuple[Path, str]:
    """Give the shared folder as this machine and the nodes spell it."""
    here, _, there = (options.shared_folder or "").partition("=")
    path = Path(here).expanduser().absolute()
    return path, there or str(path)


def script(request: JobRequest) -> str:
    """Write the script that each task runs."""
    there = _folders(request)[1]
    windows = isinstance(there, PureWindowsPath)
    # Without the option this is the pool's own folder, which on Windows is normally a local one.
    is_local = windows and not request.options.shared_folder and not there.drive.startswith("\\\\")
    if is_local or not there.is_absolute():
        raise ConfigError(
            f"HPC Pack's nodes cannot read {there}. Add --shared-folder with a private folder on a "
            r"share, like \\head\users\me, or /mnt/me=\\head\users\me if it has two names."
        )
    request = request.with_ticket(str(there / request.ticket.name))
    if windows:
        return "\r\n".join([*_CMD_START.splitlines(), *_cmd_lines(request), ""])
    return "\n".join([_BASH_START, *launch_lines(request, shared=False), ""])


def _cmd_lines(request: JobRequest) -> list[str]:
    enter = f"pushd {_cmd_path(str(request.cwd))} 2>nul"  # unlike cd, it takes a share
    lines = [enter]
    lines += [f"set {name}={_cmd_text(text)}" for name, text in request.options.env.items()]
    for line in (line for lines in request.options.setup for line in lines.splitlines()):
        lines += [
            "cmd /c exit 0 2>nul",  # many commands leave the last exit code as it was
            f"call {line}",
            f"if errorlevel 1 echo pool: this setup line failed: {_cmd_text(line)}& exit /b 1",
        ]
    command = " ".join(map(_cmd_path, [request.python, *request.arguments]))
    return [*lines, *([enter] if request.options.setup else []), f"{command} 2>&1"]


def _cmd_text(text: str) -> str:
    if re.search("[\r\n]", text):
        raise ConfigError("Windows nodes cannot take a line break in --env. Use --files for text.")
    return re.sub(r'[\^&|<>()"]', r"^\g<0>", text).replace("%", "%%")


def _cmd_path(path: str) -> str:
    if re.search('["\r\n]', path):
        raise ConfigError(f"Windows nodes cannot use the path {path!r}. Choose another.")
    return '"{}"'.format(path.replace("%", "%%"))


def _script_name(request: JobRequest) -> str:
    return "job.cmd" if is_windows(request.python) else "job.sh"


def command_line(request: JobRequest, task: int) -> str:
    path = str(_folders(request)[1] / _script_name(request))
    return f'"{path}" {task}' if is_windows(request.python) else f"bash {shlex.quote(path)} {task}"


def stage(request: JobRequest) -> None:
    """Put the job's files where the nodes can read them."""
    here = _folders(request)[0]
    files = {_script_name(request): script(request).encode()}
    try:
        if here != request.folder:
            remove(request)
            here.mkdir(mode=0o700)
            files[request.ticket.name] = request.ticket.read_bytes()
        for name, content in files.items():
            with open(here / name, "wb", opener=lambda p, flags: os.open(p, flags, 0o700)) as file:
                file.write(content)
    except OSError as error:
        raise SchedulerError(
            f"Cannot write to {here}: {error.strerror}. Check --shared-folder."
        ) from None


def remove(request: JobRequest) -> None:
    """Delete what `stage` put in the shared folder."""
    if request.options.shared_folder:
        shutil.rmtree(_folders(request)[0], ignore_errors=True)
