"""From the user's request to a running head process."""

import argparse
import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from textwrap import indent

from pool._client.connection import HeadConnection
from pool._client.files import list_files
from pool._client.limits import require_room
from pool._common.errors import ConfigError, StartError
from pool._common.logs import tail
from pool._common.processes import APART
from pool._config import Options, add_option_flags, format_flags, from_plain, resolve, to_plain
from pool._schedulers import get_scheduler, plan
from pool._state.jobs import end_without_head, job_request
from pool._state.pools import PoolRecord, choose_name
from pool._state.release import own_release
from pool._transport.addresses import choose_addresses
from pool._transport.sockets import Keys, allow_many_files

# In a kernel started by `pool run` or `pool submit`, this names the run's folder.
RUN_VARIABLE = "POOL_RUN"

WorkerCount = int | str | tuple[int, int] | None


@dataclass(frozen=True)
class PoolRequest:
    """A pool as it was asked for. Equal requests are met by the same pool."""

    options: Options
    name: str | None
    keep: bool
    given: Mapping[str, object] = field(compare=False)

    @classmethod
    def read(
        cls,
        profile: str | None,
        workers: WorkerCount,
        name: str | None,
        keep: bool,
        overrides: Mapping[str, object],
    ) -> "PoolRequest":
        options = resolve(profile, workers, overrides)
        given = {key: value for key, value in overrides.items() if value is not None}
        if workers is not None:
            given["workers"] = workers
        return cls(options, name if name is None else choose_name(name), bool(keep), given)

    def plain_flags(self) -> dict[str, object]:
        """`given` as the text of its flags, which JSON can hold."""
        parser = argparse.ArgumentParser()
        add_option_flags(parser)
        return vars(parser.parse_args(shlex.split(format_flags(self.given))))

    def line(self, **changes: object) -> str:
        """The magic that asks for this pool, with `changes`. None removes an option."""
        given = {
            key: value for key, value in {**self.given, **changes}.items() if value is not None
        }
        size = (
            format_flags({"workers": given.pop("workers")}).split()[-1]
            if "workers" in given
            else ""
        )
        words = [shlex.quote(self.options.profile), size, format_flags(given)]
        words += [f"--name {self.name}" if self.name else "", "--keep" if self.keep else ""]
        return " ".join(["%pool open", *filter(None, words)])


def draft_record(request: PoolRequest) -> tuple[PoolRecord, list[str], str]:
    """The record, notes for the user, and the job script. Nothing is started or written."""
    state = request.options.state_dir
    planned = plan(replace(request.options, state_dir=state and os.path.abspath(state)))
    scheduler = get_scheduler(planned.options.scheduler)
    listen, addresses = choose_addresses(planned.options.interface, remote=scheduler.remote)
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise ConfigError("The working folder has been deleted. Change to another one.") from None
    list_files(planned.options.files, cwd)
    record = PoolRecord(
        name=choose_name(request.name),
        line=request.line(),
        given=request.plain_flags(),
        options=to_plain(planned.options),
        keep=request.keep,
        cwd=cwd,
        python=planned.options.python or sys.executable,
        keys=list(Keys.generate()),
        listen=listen,
        addresses=addresses,
        renewals=planned.options.renew,
        release=list(own_release(with_source=request.keep)),
    )
    return record, planned.notes, scheduler.script(job_request(record))


@contextlib.contextmanager
def new_head(record: PoolRecord) -> Iterator[HeadConnection]:
    """Start a head, and yield a connection to it that is not started yet.

    If the `with` block fails, the head ends, and its job too.
    """
    process = start_head(record)
    try:
        head = HeadConnection(record, owns=True, process=process)
    except BaseException:
        _abandon(record, process)
        raise
    try:
        yield head
    except BaseException:
        if running := record.head():
            running.terminate()
        raise


def _abandon(record: PoolRecord, process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    process.wait()
    end_without_head(record.name)


def start_head(record: PoolRecord) -> "subprocess.Popen[bytes]":
    """Start a head, and note its port in the record."""
    allow_many_files()
    options = from_plain(record.options)
    assert options.workers is not None
    require_room(options.workers.minimum, local=options.scheduler == "local")
    credentials = get_scheduler(options.scheduler).credentials(options)
    if options.state_dir:
        credentials = credentials | {"POOL_STATE_DIR": options.state_dir}
    record.create_folder()
    log = record.folder / "head.log"
    with log.open("ab") as errors:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pool._head", record.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | credentials,
            **APART,
        )
    assert process.stdin is not None and process.stdout is not None
    try:
        with process.stdin, process.stdout:
            os.write(process.stdin.fileno(), b"%d\n" % os.getpid())
            # Start-up hooks in the user's Python may print first.
            port = next((line[5:] for line in process.stdout if line.startswith(b"port ")), None)
        if port is None:
            raise StartError(
                f"The pool's head process did not start:\n{indent(tail(log, 8), '    ')}"
            )
        record.port, record.pid = map(int, port.split())
        return process
    except BaseException:
        _abandon(record, process)
        raise
