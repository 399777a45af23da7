"""The cell that opens a pool again, with all its options but those that a fix changes."""

import shlex
from collections.abc import Sequence

from pool._doctor.gpu.case import Case
from pool._doctor.gpu.findings import Fix
from pool._doctor.gpu.process import VARIABLES
from pool._gpu.device import MASK
from pool._gpu.runner import TIMEOUT_VARIABLE

# Any other variable may hold a token, and reports are saved with the notebook.
_SHOWN = (*VARIABLES, MASK, TIMEOUT_VARIABLE)


def reopen(case: Case, **changes: object) -> Fix:
    """Open the pool with these options changed. None removes an option."""
    flags = {name: f"--{name.replace('_', '-')}" for name in changes}
    how = " and ".join(
        f"without `{flags[name]}`" if value is None else f"with `{flags[name]} {value}`"
        for name, value in changes.items()
    )
    given = _words(case)
    in_profile = [
        name
        for name, value in changes.items()
        if value is None and getattr(case.pool, name, None) is not None and flags[name] not in given
    ]
    first = f"take {' and '.join(in_profile)} out of the profile, and " if in_profile else ""
    return (first if given else "") + _cell(_words(case, **changes), how)


def reopen_with_variable(case: Case, name: str, value: str | None) -> Fix:
    """Open the pool with one variable of its `env` changed. None removes it."""
    # Edit the line rather than the option, whose other entries may be a profile's secrets.
    words = _words(case)
    given = [at for at in _variables(words) if words[at].startswith(f"{name}=")]
    if words and value is None and not given:
        return f"take {name} out of the profile's env, and " + reopen(case)
    kept = [word for at, word in enumerate(words) if at not in given and at + 1 not in given]
    if value is None:
        return _cell(kept, f"without `--env {name}`")
    return _cell(kept and [*kept, "--env", f"{name}={value}"], f"with `--env {name}={value}`")


def reopen_with_setup(case: Case, command: str) -> Fix:
    """Open the pool with one more setup line, after the others."""
    words = _words(case)
    if case.pool and case.pool.has_setup and "--setup" not in words:
        # The flag would replace the profile's lines.
        return f"make `{command}` the last of the pool's setup lines, and " + reopen(case)
    return _cell(words and [*words, "--setup", command], f"with `{command}` as its last setup line")


def _words(case: Case, **changes: object) -> list[str]:
    """The words of the pool's line. Saved facts have none, since it may include secrets."""
    return shlex.split(case.open_line(**changes)) if case.open_line else []


def _variables(words: Sequence[str]) -> list[int]:
    return [at for at in range(1, len(words)) if words[at - 1] == "--env"]


def _cell(words: Sequence[str], how: str) -> Fix:
    """`how` tells the change in words, for a pool whose line is unknown or cannot be pasted."""
    shown, hidden = list(words), []
    for at in _variables(words):
        if (name := words[at].partition("=")[0]) not in _SHOWN:
            shown[at] = name
            hidden.append(f"`--env {name}`")
    line = " ".join(map(_quote, shown))
    if not line or not line.isprintable():
        return Fix(f"close the pool and open it again {how}".strip())
    text = "open the pool again, which clears its workers' variables"
    if hidden:
        text += f" ({hidden[0]} keeps the value that it has now)"
    return Fix(text, ("%pool close", line))


def _quote(word: str) -> str:
    flag, equals, value = word.partition("=")
    return f"{flag}={shlex.quote(value)}" if equals and flag.startswith("--") else shlex.quote(word)
