"""What the system's loader could not find: a library, a version, a symbol or an interpreter."""

import ntpath
import re
from collections.abc import Iterator, Sequence

from pool._doctor.environment.facts import Need, Target, Trial
from pool._doctor.environment.rules.common import (
    MISSING_DLL,
    MISSING_ENTRY,
    SIDE_BY_SIDE,
    command,
    has_code,
    open_with,
    problem,
    said,
)
from pool._doctor.finding import Finding
from pool._doctor.words import listing

_RUNTIME_YEARS = {"80": "2005", "90": "2008", "100": "2010", "110": "2012", "120": "2013"}
_SXSTRACE = (
    "`sxstrace trace -logfile:sxs.etl` on that host, while you try again, and then "
    "`sxstrace parse -logfile:sxs.etl -outfile:sxs.txt` give Windows' own account"
)


def _redistributable(name: str) -> str | None:
    """What to do about a part of Microsoft's C runtime, given as a DLL or an assembly."""
    if re.search(r"\.Debug(CRT|MFC|OpenMP)|^(msvc.|vcruntime|ucrtbase)[\d_]*d\.dll", name, re.I):
        return "it is a debug build, whose runtime comes only with Visual Studio: build a release"
    if match := re.match(r"(?:Microsoft\.VC|msvc[pr]|vcruntime|vcomp|concrt|mfc)(\d+)", name, re.I):
        year = _RUNTIME_YEARS.get(match[1], "2015 or later")
        return f"install the Microsoft Visual C++ {year} Redistributable on that host"
    return None


def side_by_side(trial: Trial) -> Iterator[Finding]:
    if not has_code(trial, SIDE_BY_SIDE):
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


def libraries(target: Target, trial: Trial, notebook: Trial | None) -> Iterator[Finding]:
    needs = trial.unmet.libraries
    if trial.unmet.assemblies:  # an assembly's DLLs are missing with it
        needs = tuple(need for need in needs if not _redistributable(need.name))
    elif not needs and has_code(trial, MISSING_DLL):
        if not trial.loading or ntpath.isabs(trial.loading):
            fix = "run it under Process Monitor on that host, which shows each file that it seeks"
            yield problem(
                "missing-dll", "a DLL that it loads cannot be found", *said(trial), fix=fix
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
    if trial.unmet.any_of:
        summary = f"it needs one of the {plural} {listing(names)}, and finds none"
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
    if absent and not (trial.unmet.any_of and found):
        lacking = "one of them" if trial.unmet.any_of else listing(absent)
        cures.append(
            f"install {lacking} on that host, or add the `--setup 'module load NAME'` "
            "that provides it to your %pool open line"
        )
    if found:
        path = ":".join([*found, *trial.library_path])
        option = open_with("--env", f"LD_LIBRARY_PATH={path}")
        cures.append(f"{option}; for the notebook itself, export that before Python starts")
    return "; ".join(cures)


def _version_key(need: Need) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", need.name)]


def versions(trial: Trial) -> Iterator[Finding]:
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


def symbols(trial: Trial) -> Iterator[Finding]:
    if trial.unmet.symbols or has_code(trial, MISSING_ENTRY):
        names = listing(need.name for need in trial.unmet.symbols) or "a function that it calls"
        yield problem(
            "missing-symbol",
            f"no library on the host has {names}: it was built against another version",
            *(_needed_by(trial.unmet.symbols) or said(trial)),
            fix="build or install it again on that host, or load the version that it was built for",
        )


def interpreter(trial: Trial) -> Iterator[Finding]:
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


def _name(path: str) -> str:
    return ntpath.basename(path)  # which knows both systems' separators


def _needed_by(needs: Sequence[Need]) -> list[str]:
    return [f"{need.name} is needed by {need.needed_by}" for need in needs if need.needed_by]
