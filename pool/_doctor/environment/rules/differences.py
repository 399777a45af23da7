"""From the facts of a worker and of the notebook to findings. Nothing else is touched."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pool._common.ranks import plural
from pool._config import Options
from pool._doctor.environment.collect.packages import CORE, NEEDED, release
from pool._doctor.environment.facts import Environment
from pool._doctor.environment.rules.common import REOPEN, command, note, open_with, problem
from pool._doctor.finding import Finding
from pool._doctor.words import few, listing, size

# By limit: its name, the flag of `ulimit`, and the size of that command's unit.
_LIMITS = {
    "memory": ("the job's memory on this host", "", 0),
    "address_space": ("address space", "-v", 1024),
    "data": ("data size", "-d", 1024),
    "stack": ("stack size", "-s", 1024),
    "locked_memory": ("locked memory, which RDMA needs,", "-l", 1024),
    "file_size": ("file size", "-f", 1024),
    "open_files": ("open files", "-n", 1),
    "processes": ("processes and threads", "-u", 1),
    "cpu_seconds": ("CPU time in seconds", "-t", 1),
}


def compare(
    worker: Environment, notebook: Environment, neighbours: Sequence[Environment], options: Options
) -> list[Finding]:
    """Find how a worker differs from the notebook.

    `neighbours` are all the workers of its host, itself included.
    """
    return [
        *_python(worker, notebook),
        *_packages(worker, notebook),
        *_stale(worker, REOPEN),
        *_folder(worker, notebook, options),
        *_threads(worker, neighbours, options),
        *_limits(worker, notebook),
        *_conventions(worker, notebook),
        *_search_paths(worker, notebook),
    ]


def inspect(own: Environment) -> list[Finding]:
    """What can be wrong with the notebook's process on its own."""
    findings = list(_stale(own, "restart the kernel"))
    if not own.folder:
        fix = "change to a folder that exists, with `%cd`"
        findings.append(problem("folder-deleted", "the working folder was deleted", fix=fix))
    return findings


def core_mismatches(theirs: Mapping[str, str], ours: Mapping[str, str]) -> list[str]:
    """List the core packages of which the two sides have different releases."""
    both = (name for name in CORE if name in theirs and name in ours)
    return [name for name in both if release(theirs[name]) != release(ours[name])]


def thread_count(env: Environment) -> int:
    """The most that any numerical library will start. With no setting, that is one for each CPU."""
    firsts = (value.partition(",")[0].strip() for value in env.threads.values())
    return max((int(n) for n in firsts if n.isdecimal()), default=0) or len(env.cpus)


def show_limit(name: str, value: int | None) -> str:
    if value is None:
        return "unlimited"
    return f"{value:,}" if _LIMITS[name][2] == 1 else size(value)


def _python(worker: Environment, notebook: Environment) -> Iterator[Finding]:
    if (worker.python, worker.executable) != (notebook.python, notebook.executable):
        yield note(
            "python-differs",
            f"Python is {worker.python} at {worker.executable}",
            f"the notebook's is {notebook.python} at {notebook.executable}",
            fix="none is needed while their packages match; `--python` chooses the workers' Python",
        )
    if (worker.system, worker.glibc) != (notebook.system, notebook.glibc):
        theirs, ours = (
            env.system + (f" with glibc {env.glibc}" if env.glibc else "")
            for env in (worker, notebook)
        )
        yield note(
            "system-differs",
            f"the system is {theirs}, so code compiled on the notebook's host may not load",
            f"the notebook's is {ours}",
            fix="try each compiled package with `%pool doctor env MODULE`",
        )


def _packages(worker: Environment, notebook: Environment) -> Iterator[Finding]:
    theirs, ours = worker.packages | worker.loaded, notebook.packages | notebook.loaded

    def install(names: Sequence[str]) -> str:
        own = [name for name in names if name in notebook.from_source]
        pins = [f"{name}=={release(ours[name])}" for name in names if name not in own]
        pip = command(worker.executable, "-m", "pip", "install", *pins[: len(CORE)])
        steps = [f"run {pip} there"] if pins else []
        steps += [f"install {listing(own)} there from the same source as here"] if own else []
        return f"{' and '.join(steps)}, then {REOPEN}"

    def versions(names: Sequence[str]) -> tuple[str, ...]:
        lines = (f"{name} {theirs[name]}; the notebook has {ours[name]}" for name in names)
        return few(lines, "more, in to_dict()")

    # Where only the running version differs, the cure is a restart, which `_stale` says.
    core = core_mismatches(theirs, ours)
    if core:
        is_on_disk = bool(core_mismatches(worker.packages, notebook.packages))
        yield problem(
            "core-package-differs",
            f"another version of {listing(core)} can make values fail to load, or load wrongly",
            *versions(core),
            fix=install(core) if is_on_disk else "restart the kernel, and open the pool again",
        )
    by_use = sorted(ours, key=lambda name: (name not in notebook.imported, name))
    absent = [name for name in by_use if name not in theirs]
    used = [name for name in absent if name in notebook.imported or name in NEEDED]
    if used:
        yield (problem if NEEDED.keys() & used else note)(
            "package-missing",
            f"{listing(used)}, which the notebook uses, {_are(used)} not installed",
            fix=f"if the workers need {'them' if used[1:] else 'it'}, {install(used)}",
        )
    others = [n for n in by_use if n not in CORE and theirs.get(n, ours[n]) != ours[n]]
    unused = [name for name in absent if name not in used]
    extra = sorted(theirs.keys() - ours.keys())
    if others or unused or extra:
        count = len(others) + len(unused) + len(extra)
        yield note(
            "packages-differ",
            f"{plural(count, 'other package' if core or used else 'package')} "
            f"{'differs' if count == 1 else 'differ'}",
            *versions(others),
            f"only in the notebook: {listing(unused)}" if unused else "",
            f"only on the workers: {listing(extra)}" if extra else "",
            fix="none is needed for packages that the workers do not use"
            + (f"; for the others, {install(others)}" if others else ""),
        )


def _are(names: Sequence[str]) -> str:
    return "are" if names[1:] else "is"


def _stale(env: Environment, cure: str) -> Iterator[Finding]:
    def numbers(version: str) -> list[str]:  # a module and its metadata may spell the rest apart
        return re.findall(r"\d+", version)[:3]

    stale = [
        name
        for name, version in env.loaded.items()
        if numbers(env.packages.get(name, version)) != numbers(version)
    ]
    if stale:
        yield problem(
            "package-replaced",
            f"the running version of {listing(stale)} is not the installed one",
            *(f"{n} {env.loaded[n]} runs, and {env.packages[n]} is installed" for n in stale),
            fix=cure,
        )


def _folder(worker: Environment, notebook: Environment, options: Options) -> Iterator[Finding]:
    ship = f"work in a folder that the hosts share, or {open_with('--files', 'PATH')}"
    absent = f"not there: {listing(worker.absent_files, 4)}" if worker.absent_files else ""
    if worker.folder != notebook.folder and options.files and options.scheduler != "local":
        yield note(
            "folder-copied",
            "the working folder is a copy of `files`, and what is written there goes with the pool",
            fix="write results to a shared disk, or return them as variables",
        )
    elif worker.folder != notebook.folder:
        yield problem(
            "folder-differs",
            f"the working folder is {worker.folder or 'deleted'}, so relative paths lead elsewhere",
            f"the notebook's is {notebook.folder or 'deleted'}",
            absent,
            fix=f"if a cell called os.chdir, `%pool restart` undoes that; otherwise {ship}",
        )
    elif worker.absent_files:
        summary = (
            f"{worker.folder} is another folder of the same name, without the notebook's files"
        )
        yield problem("folder-not-shared", summary, absent, fix=ship)
    elif notebook.writable and not worker.writable:
        yield problem(
            "folder-read-only",
            f"{worker.folder} cannot be written to, though the notebook can",
            fix="write results to another shared folder, or return them as variables",
        )


def _threads(
    worker: Environment, neighbours: Sequence[Environment], options: Options
) -> Iterator[Finding]:
    cpus = {cpu for neighbour in neighbours for cpu in neighbour.cpus}
    each, total = thread_count(worker), sum(map(thread_count, neighbours))
    settings = ", ".join(f"{name}={value}" for name, value in worker.threads.items())
    if each > 1 and total > len(cpus):
        yield problem(
            "too-many-threads",
            f"{total} threads share {plural(len(cpus), 'CPU')}, which slows numerical code badly",
            f"{plural(len(neighbours), 'worker')} on the host; this one starts up to {each}",
            settings,
            fix="open fewer workers or lower `--cores-per-worker`, and set no thread variables",
        )
    elif each != options.cores_per_worker:
        yield note(
            "threads-differ",
            f"numerical libraries start {plural(each, 'thread')}, and each worker was given "
            f"{plural(options.cores_per_worker, 'core')}",
            settings,
            fix=f"set no thread variables, and {open_with('--cores-per-worker', str(each))}",
        )
    elif total > len(cpus) and len(cpus) < worker.host_cpus:
        yield note(
            "cpus-confined",
            f"{plural(len(neighbours), 'worker')} may use only {len(cpus)} of the host's "
            f"{worker.host_cpus} CPUs, so they take turns",
            fix="open fewer workers, or lift the binding that taskset or the scheduler made",
        )


def _limits(worker: Environment, notebook: Environment) -> Iterator[Finding]:
    for name, theirs in worker.limits.items():
        ours = notebook.limits.get(name)
        if theirs is None or (ours is not None and theirs >= ours):
            continue
        title, flag, unit = _LIMITS[name]
        if flag:
            wanted = "unlimited" if ours is None else ours // unit
            fix = f"{open_with('--setup', f'ulimit {flag} {wanted}')}, or ask the administrators"
        else:
            fix = "ask for more with `--memory-per-worker`"
        yield note(
            "limit-lower",
            f"the limit on {title} is {show_limit(name, theirs)}",
            f"the notebook's is {show_limit(name, ours)}",
            fix=f"if that is too little, {fix}",
        )


def _conventions(worker: Environment, notebook: Environment) -> Iterator[Finding]:
    if worker.encoding != notebook.encoding:
        yield note(
            "encoding-differs",
            f"open() reads and writes text as {worker.encoding}",
            f"the notebook's uses {notebook.encoding}",
            fix=f"pass `encoding=` to open(), or {open_with('--env', 'PYTHONUTF8=1')}",
        )
    if worker.utc_offset != notebook.utc_offset:
        yield note(
            "time-zone-differs",
            f"local time is UTC{worker.utc_offset / 3600:+g}, which shifts naive datetimes",
            f"the notebook's is UTC{notebook.utc_offset / 3600:+g}",
            fix="use datetimes with a time zone, or set TZ with `--env`",
        )


def _search_paths(worker: Environment, notebook: Environment) -> Iterator[Finding]:
    for name, ours in notebook.search_paths.items():
        lacking = [entry for entry in ours if entry not in worker.search_paths[name]]
        if lacking and worker.system.split()[0] == notebook.system.split()[0]:
            yield note(
                "search-path-differs",
                f"{name} lacks {listing(lacking, 4)}, which the notebook's has",
                fix="if a program or library is not found, load it with `--setup` or `--env`",
            )
    if worker.late_library_path:
        yield note(
            "library-path-late",
            "LD_LIBRARY_PATH was changed after the workers started, which imports do not notice",
            fix=f"set it with `--env` instead, and {REOPEN}",
        )
