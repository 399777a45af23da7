"""From the facts of a trial to findings. Nothing else is touched."""

import errno
import ntpath
import re
from collections.abc import Iterator, Sequence

from pool._environment.facts import Need, Target, Trial
from pool._environment.findings import REOPEN, Finding, command, note, open_with, problem
from pool._environment.packages import CORE, release
from pool._gpu.runner import TIMEOUT_VARIABLE
from pool._presenting.words import listing

# Windows' errors are matched by number, because their text is localised. Each has two: the one
# that a call returns, and the one that a program exits with.
SIDE_BY_SIDE = (14001, 0xC0150002)
MISSING_DLL = (126, 0xC0000135)
_MISSING_ENTRY = (127, 0xC0000139)
_BAD_IMAGE = (193, 216, 0xC000007B)
# Not `signal.Signals`: the notebook may run on another system than the worker.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
_ILLEGAL_INSTRUCTION = (-4, 0xC000001D)
_RUNTIME_YEARS = {"80": "2005", "90": "2008", "100": "2010", "110": "2012", "120": "2013"}
_SXSTRACE = (
    "`sxstrace trace -logfile:sxs.etl` on that host, while you try again, and then "
    "`sxstrace parse -logfile:sxs.etl -outfile:sxs.txt` give Windows' own account"
)


def diagnose(target: Target, trial: Trial, notebook: Trial | None) -> list[Finding]:
    """`notebook` is the same trial in the notebook, for comparison."""
    if trial.outcome == "works":
        return list(_other_version(target, trial, notebook))
    specific = [
        *_side_by_side(trial),
        *_libraries(target, trial, notebook),
        *_versions(trial),
        *_symbols(trial),
        *_interpreter(trial),
    ]
    # A target may complain of an optional library, and then hang or crash for another reason.
    went_on = trial.outcome == "hung" or (trial.outcome == "crashed" and not trial.windows)
    return (
        specific if specific and not went_on else [_otherwise(target, trial, notebook), *specific]
    )


def _name(path: str) -> str:
    return ntpath.basename(path)  # which knows both systems' separators


def _has_code(trial: Trial, codes: Sequence[int]) -> bool:
    # A program's own small exit codes are not Windows' error numbers.
    status = trial.status if (trial.status or 0) > 255 else None
    return trial.windows and any(c in codes for c in (trial.winerror, status, trial.unmet.code))


def _said(trial: Trial) -> list[str]:
    if trial.outcome == "raised":
        first = trial.message.partition("\n")[0]
        number = f" (Windows error {trial.winerror})" if trial.winerror else ""
        return [f"{trial.error}: {first}{number}", trial.place and f"at {trial.place}"]
    lines = [line.strip() for line in trial.output.splitlines() if line.strip()]
    printed = [f"it printed: {line[:300]}" for line in lines[-3:]]
    return [*printed, trial.place and f"at {trial.place}"]


def _needed_by(needs: Sequence[Need]) -> list[str]:
    return [f"{need.name} is needed by {need.needed_by}" for need in needs if need.needed_by]


def _other_version(target: Target, trial: Trial, notebook: Trial | None) -> Iterator[Finding]:
    if not (notebook and trial.version and notebook.version):
        return
    if release(trial.version) != release(notebook.version):
        yield note(
            "version-differs",
            f"its version is {trial.version}, and the notebook's is {notebook.version}",
            f"it is {trial.file}",
            f"the notebook's is {notebook.file}",
            fix=f"install the same version of {target.name} on both, then {REOPEN}",
        )


def _redistributable(name: str) -> str | None:
    """What to do about a part of Microsoft's C runtime, given as a DLL or an assembly."""
    if re.search(r"\.Debug(CRT|MFC|OpenMP)|^(msvc.|vcruntime|ucrtbase)[\d_]*d\.dll", name, re.I):
        return "it is a debug build, whose runtime comes only with Visual Studio: build a release"
    if match := re.match(r"(?:Microsoft\.VC|msvc[pr]|vcruntime|vcomp|concrt|mfc)(\d+)", name, re.I):
        year = _RUNTIME_YEARS.get(match[1], "2015 or later")
        return f"install the Microsoft Visual C++ {year} Redistributable on that host"
    return None


def _side_by_side(trial: Trial) -> Iterator[Finding]:
    if not _has_code(trial, SIDE_BY_SIDE):
        return
    needs = trial.unmet.assemblies
    cures = [_redistributable(need.name) or f"install {need.name} on that host" for need in needs]
    wanted = f"{listing(need.name for need in needs)}" if needs else "what its manifest asks for"
    usual = "install the Visual C++ Redistributable that it was built for on that host"
    yield problem(
        "side-by-side",
        f"Windows error 14001: the host cannot provide {wanted}",
        *_needed_by(needs),
        "it fails before any of its code runs, so this is no fault of MPI or the network",
        fix=f"{'; '.join(dict.fromkeys(cures)) or usual}; {_SXSTRACE}",
    )


def _libraries(target: Target, trial: Trial, notebook: Trial | None) -> Iterator[Finding]:
    needs = trial.unmet.libraries
    if trial.unmet.assemblies:  # an assembly's DLLs are missing with it
        needs = tuple(need for need in needs if not _redistributable(need.name))
    elif not needs and _has_code(trial, MISSING_DLL):
        if not trial.loading or ntpath.isabs(trial.loading):
            fix = "run it under Process Monitor on that host, which shows each file that it seeks"
            yield problem(
                "missing-dll", "a DLL that it loads cannot be found", *_said(trial), fix=fix
            )
            return
        needs = (Need(trial.loading),)
    if not needs:
        return
    names = [need.name for need in needs]
    noun = "DLL" if trial.windows else "shared library"
    plural = "DLLs" if trial.windows else "shared libraries"
    elsewhere = [
        f"the notebook loads {path}"
        for path in (notebook.libraries if notebook else ())
        if _name(path).startswith(tuple(names))
    ]
    nearby = {name: trial.nearby[name] for name in names if name in trial.nearby}
    search = f"LD_LIBRARY_PATH is {':'.join(trial.library_path) or 'not set'}"
    late = "LD_LIBRARY_PATH was changed after Python started, which imports do not notice"
    summary = f"the {plural if names[1:] else noun} {listing(names)} cannot be found"
    yield problem(
        "missing-dll" if trial.windows else "missing-library",
        summary,
        *_needed_by(needs),
        *elsewhere,
        *(
            f"the host has {name} in {folder}, which is not searched"
            for name, folder in nearby.items()
        ),
        "" if trial.windows else search,
        late if trial.late_library_path else "",
        fix=_library_cure(target, trial, names, nearby),
    )


def _library_cure(target: Target, trial: Trial, names: list[str], nearby: dict[str, str]) -> str:
    absent = [name for name in names if name not in nearby]
    found = list(dict.fromkeys(nearby.values()))
    cures = []
    if trial.windows:
        cures += [_redistributable(n) or f"copy {n} beside the file that needs it" for n in absent]
        if found and target.kind == "program":
            cures.append(f"add {listing(found)} to the workers' PATH")
        elif found:
            calls = listing(f"`os.add_dll_directory({folder!r})`" for folder in found)
            cures.append(f"Python does not search PATH for DLLs, so call {calls} before the import")
        return "; ".join(dict.fromkeys(cures))
    if absent:
        cures.append(
            f"install {listing(absent)} on that host, or add the `--setup 'module load NAME'` "
            "that provides it to your %pool open line"
        )
    if found:
        path = ":".join([*found, *trial.library_path])
        option = open_with("--env", f"LD_LIBRARY_PATH={path}")
        cures.append(f"{option}; with no pool, export that before Python starts")
    return "; ".join(cures)


def _version_key(need: Need) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", need.name)]


def _versions(trial: Trial) -> Iterator[Finding]:
    glibc = [need for need in trial.unmet.versions if need.name.startswith("GLIBC_")]
    if glibc:
        newest = max(glibc, key=_version_key)
        yield problem(
            "glibc-too-old",
            f"it needs glibc {newest.name.removeprefix('GLIBC_')}, and the host has {trial.glibc}",
            *_needed_by([newest]),
            fix="it was built on a newer system: build or install it from one of these hosts, or "
            "take conda-forge's build; glibc itself cannot be swapped safely",
        )
    others = [need for need in trial.unmet.versions if need not in glibc]
    for library in dict.fromkeys(need.library for need in others):
        newest = max((need for need in others if need.library == library), key=_version_key)
        is_compilers = _name(library).startswith(("libstdc++", "libgcc", "libgfortran", "libgomp"))
        source = "the compiler that built it" if is_compilers else f"a newer {_name(library)}"
        yield problem(
            "library-too-old",
            f"it needs {newest.name}, which the host's {_name(library)} is too old to have",
            *_needed_by([newest]),
            f"the host loads {library}",
            fix=f"load {source} with `--setup 'module load NAME'`, or put a newer copy's folder "
            "first in LD_LIBRARY_PATH with `--env`",
        )


def _symbols(trial: Trial) -> Iterator[Finding]:
    if trial.unmet.symbols or _has_code(trial, _MISSING_ENTRY):
        names = listing(need.name for need in trial.unmet.symbols) or "a function that it calls"
        yield problem(
            "missing-symbol",
            f"no library on the host has {names}: it was built against another version",
            *(_needed_by(trial.unmet.symbols) or _said(trial)),
            fix="build or install it again on that host, or load the version that it was built for",
        )


def _interpreter(trial: Trial) -> Iterator[Finding]:
    name = trial.unmet.interpreter
    if name.endswith("\r"):
        yield problem(
            "windows-line-endings",
            "the script has Windows line endings, which spoil its first line",
            fix=f"run {command('dos2unix', trial.file)}",
        )
    elif name:
        yield problem(
            "missing-interpreter",
            f"the script's first line names {name}, which the host does not have",
            fix=f"install it there, or correct the first line of {trial.file}",
        )


def _otherwise(target: Target, trial: Trial, notebook: Trial | None) -> Finding:
    said, is_program = _said(trial), target.kind == "program"
    last = trial.output.rpartition("\n")[2].strip()
    if trial.outcome == "untried":
        fix = "look for a low limit with `%pool doctor env`"
        return problem("untried", "no process could be started to try it", trial.message, fix=fix)
    if trial.error == "EOFError" or (trial.outcome != "crashed" and re.search(r"[?:\]>]$", last)):
        return problem(
            "prompts",
            "it seems to ask a question, and a worker has nobody to answer",
            last and f"it printed: {last[-300:]}",
            trial.place and f"at {trial.place}",
            fix="answer it once in a terminal on that host, or give the answer with `--env`",
        )
    if trial.outcome == "hung":
        return problem(
            "hangs",
            f"it had not finished after {trial.seconds:g} s, and was ended",
            *said,
            trial.loading and f"the last compiled file that it opened is {trial.loading}",
            fix="it may be waiting for a licence server, the internet or a slow disk; to wait "
            f"longer, `%env {TIMEOUT_VARIABLE}=300`",
        )
    is_foreign = re.search("wrong ELF class|invalid ELF header|file too short", trial.message)
    if is_foreign or trial.errno == errno.ENOEXEC or _has_code(trial, _BAD_IMAGE):
        return problem(
            "wrong-format",
            "the file, or one that it needs, is damaged or was built for another kind of machine",
            *said,
            fix="build or install it again from that host; a script must begin with #!",
        )
    if trial.outcome == "crashed":
        return _crash(trial)
    if trial.missing_module:
        return _missing_module(target, trial, notebook)
    if is_program and trial.errno == errno.ENOENT:
        return _missing_program(target, trial, notebook)
    if is_program and trial.errno == errno.EACCES:
        fix = f"run {command('chmod', '+x', trial.file)}, or move it off a disk mounted noexec"
        return problem("not-executable", "the file may not be run", *said, fix=fix)
    if trial.outcome == "raised":
        fix = "correct that error" + (
            ", which the notebook does not meet" if _works(notebook) else ""
        )
        return problem("raises", f"it raises {trial.error}", *said, fix=fix)
    ending = f"it exits with status {trial.status}"
    # Not every program knows --version, and one that can complain has started.
    is_usual = notebook is None or (notebook.outcome, notebook.status) == ("exited", trial.status)
    if is_program and not target.arguments and is_usual and trial.status not in (126, 127):
        again = command("%pool", "doctor", "env", f"{target.name} ARGUMENTS")
        fix = f"none is needed if it has no such flag; to give it your own, {again}"
        return note("starts", f"given --version, {ending}", *said, fix=fix)
    return problem(
        "exits",
        ending,
        *said,
        fix="correct what it reports; a terminal on that host shows all of it",
    )


def _works(trial: Trial | None) -> bool:
    return trial is not None and trial.outcome == "works"


def _crash(trial: Trial) -> Finding:
    status = trial.status or 0
    how = _SIGNALS.get(-status, f"signal {-status}") if status < 0 else f"0x{status:08X}"
    evidence = [
        *_said(trial),
        trial.loading and f"the last compiled file that it opened is {trial.loading}",
    ]
    if status in _ILLEGAL_INSTRUCTION:
        return problem(
            "cpu-too-old",
            f"it crashes with {how}: it uses an instruction that the host's CPU lacks",
            *evidence,
            fix="build it without -march=native, or on the oldest host, or change `--queue`",
        )
    fix = "install or build it again from that host"
    if status == -9:
        fix = "it may have run out of memory: raise `--memory-per-worker`"
    return problem("crashes", f"it crashes with {how}", *evidence, fix=fix)


def _missing_module(target: Target, trial: Trial, notebook: Trial | None) -> Finding:
    top = trial.missing_module.partition(".")[0]
    known = {module: name for name, module in CORE.items()}.get(top)
    package = (notebook.requirements if notebook else {}).get(trial.missing_module, known)
    is_itself = f"{target.name}.".startswith(f"{trial.missing_module}.")
    there = notebook.file if notebook and _works(notebook) else ""
    if is_itself and there and "-packages" not in there:
        source = re.sub(r"[/\\]__init__\.py$", "", there)
        fix = f"keep it in a folder that the hosts share, or {open_with('--files', source)}"
    else:
        # A module's name need not be its package's, and a guess could install a stranger's code.
        install = command(trial.python, "-m", "pip", "install", package or "PACKAGE")
        doubt = "" if there or package else "check the spelling, or "
        fix = f"{doubt}install it on that host: {install}"
    summary = f"there is no module {trial.missing_module}"
    if not is_itself:
        summary = f"it imports {trial.missing_module}, which is not installed"
    elif not (there or package) and "." not in target.name:
        summary = f"there is no module or program {target.name}"
    return problem(
        "missing-module",
        summary,
        trial.place and f"at {trial.place}",
        f"the notebook's is {there}" if there and is_itself else "",
        fix=fix,
    )


def _missing_program(target: Target, trial: Trial, notebook: Trial | None) -> Finding:
    if trial.file:
        return problem(
            "missing-interpreter",
            "the file is there, but the loader that it was linked for is not",
            f"it is {trial.file}",
            fix="it was built for another system: build or install it again from that host",
        )
    there = notebook.file if notebook else ""
    modules = {name: module for name, module in CORE.items() if name != module}
    fix = "install it there, give its full path, or load it with `--setup 'module load NAME'`"
    if not there and re.fullmatch(r"\w+(-\w+)+", target.name):
        module = modules.get(target.name, target.name.replace("-", "_"))
        fix += f"; for a Python package, give the name that you import, such as `{module}`"
    return problem(
        "missing-program",
        f"there is no program {target.name}",
        there and f"the notebook's is {there}",
        fix=fix,
    )
