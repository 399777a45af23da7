"""From the user's request to a running head process."""

import argparse
import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from textwrap import indent

from pool._client.connection import Link
from pool._client.files import list_files
from pool._client.limits import require_room
from pool._common.errors import ConfigError, StartError
from pool._common.logs import tail
from pool._common.processes import APART
from pool._config import Options, add_option_flags, format_flags, from_plain, resolve, to_plain
from pool._schedulers import get_scheduler, plan
from pool._state.jobs import end_without_head, job_request
from pool._state.pools import Record, choose_name
from pool._state.release import own_release
from pool._transport.addresses import choose_addresses
from pool._transport.sockets import Keys, allow_many_files

# In a kernel started by `pool run` or `pool submit`, this names the run's folder.
RUN_VARIABLE = "POOL_RUN"

Workers = int | str | tuple[int, int] | None


@dataclass(frozen=True)
class Wish:
    """A pool as it was asked for. Equal wishes are met by the same pool."""

    options: Options
    name: str | None
    keep: bool
    given: Mapping[str, object] = field(compare=False)

    @classmethod
    def read(
        cls,
        profile: str | None,
        workers: Workers,
        name: str | None,
        keep: bool,
        overrides: Mapping[str, object],
    ) -> "Wish":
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


def draft_record(wish: Wish) -> tuple[Record, list[str], str]:
    """The record, notes for the user, and the job script. Nothing is started or written."""
    planned = plan(wish.options)
    scheduler = get_scheduler(planned.options.scheduler)
    listen, addresses = choose_addresses(planned.options.interface, remote=scheduler.remote)
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise ConfigError("The working folder has been deleted. Change to another one.") from None
    list_files(planned.options.files, cwd)
    record = Record(
        name=choose_name(wish.name),
        line=wish.line(),
        given=wish.plain_flags(),
        options=to_plain(planned.options),
        keep=wish.keep,
        cwd=cwd,
        python=planned.options.python or sys.executable,
        keys=list(Keys.generate()),
        listen=listen,
        addresses=addresses,
        release=list(own_release(with_source=wish.keep)),
    )
    return record, planned.notes, scheduler.script(job_request(record))


@contextlib.contextmanager
def new_head(record: Record) -> Iterator[Link]:
    """The link is not started yet. If the `with` block fails, the head ends, and its job too."""
    link = _start_head(record)
    try:
        yield link
    except BaseException:
        if head := record.head():
            head.terminate()
        raise


def _start_head(record: Record) -> Link:
    allow_many_files()
    options = from_plain(record.options)
    assert options.workers is not None
    require_room(options.workers.minimum, local=options.scheduler == "local")
    credentials = get_scheduler(options.scheduler).credentials(options)
    record.create_folder()
    log = record.folder / "head.log"
    with log.open("ab") as errors:
        head = subprocess.Popen(
            [sys.executable, "-P", "-m", "pool._head", record.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | credentials,
            **APART,
        )
    assert head.stdin is not None and head.stdout is not None
    try:
        with head.stdin, head.stdout:
            os.write(head.stdin.fileno(), b"%d\n" % os.getpid())
            # Start-up hooks in the user's Python may print first.
            port = next((line[5:] for line in head.stdout if line.startswith(b"port ")), None)
        if port is None:
            raise StartError(
                f"The pool's controller did not start:\n{indent(tail(log, 8), '    ')}"
            )
        record.port, record.pid = map(int, port.split())
        return Link(record, owns=True, head=head)
    except BaseException:
        head.terminate()
        head.wait()
        end_without_head(record.name)
        raise
