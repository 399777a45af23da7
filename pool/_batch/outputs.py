"""Where each run's notebook is saved, without replacing anything that its user would miss."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pool._batch.states import progress_of
from pool._common.errors import ConfigError
from pool._state.runs import all_runs

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def name_outputs(
    pattern: str, runs: Sequence[Mapping[str, object]], swept: Sequence[str]
) -> list[Path]:
    """Name each run's output.

    `{name}` stands for a parameter. Swept ones that the pattern lacks go before its suffix.
    """
    if not pattern.lower().endswith(".ipynb"):
        raise ConfigError(f"The output {pattern} must be a file whose name ends in .ipynb.")
    named = _PLACEHOLDER.findall(pattern)
    if unknown := [name for name in named if name not in runs[0]]:
        raise ConfigError(
            f"The output's name has {{{unknown[0]}}}, which is not given with -p or --sweep."
        )
    stem, suffix = pattern[:-6], pattern[-6:]
    stem += "".join(f"-{name}={{{name}}}" for name in swept if name not in named)
    paths = [_fill(stem + suffix, values) for values in runs]
    # Some file systems ignore case.
    if len({str(path).lower() for path in paths}) < len(paths):
        paths = [_fill(f"{stem}-{n}{suffix}", values) for n, values in enumerate(runs, 1)]
    return paths


def _fill(pattern: str, values: Mapping[str, object]) -> Path:
    def word(match: re.Match[str]) -> str:
        text = re.sub(r"[^\w.+-]+", "_", str(values[match[1]])).strip("_.")
        return text[-40:] or "_"

    return Path(os.path.realpath(os.path.expanduser(_PLACEHOLDER.sub(word, pattern))))


def check_outputs(source: Path, paths: Sequence[Path], *, overwrite: bool) -> None:
    """Refuse paths where saving would replace something that must be kept."""
    for path in filter(os.path.exists, paths):
        if path.samefile(source):
            raise ConfigError(f"{path} is the input too. Save the result under another name.")
        if not path.is_file() or not os.access(path, os.W_OK):
            raise ConfigError(f"{path} is not a file that you can write. Choose another name.")
        if not overwrite and not _is_result_of(source, path):
            raise ConfigError(
                f"{path} exists, and is not an earlier result of {source.name}. "
                "Choose another name, or add --overwrite."
            )
    for run in all_runs():
        if Path(run.output) in paths and not progress_of(run).has_ended:
            raise ConfigError(
                f"The run {run.name} is saving to {run.output} already. Choose another name, or "
                f"end that run with: pool cancel {run.name}"
            )


def _is_result_of(source: Path, path: Path) -> bool:
    try:
        about = json.loads(path.read_bytes())["metadata"]["papermill"]
        # A result that was copied to a new name is one that somebody wants to keep.
        return source.samefile(about["input_path"]) and path.samefile(about["output_path"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def make_folders(paths: Sequence[Path]) -> None:
    """Make the outputs' folders now, so that no job queues for hours and then cannot save."""
    from tempfile import TemporaryFile

    for folder in {path.parent for path in paths}:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
        except OSError as error:
            raise ConfigError(
                f"Cannot save in {folder}: {error.strerror}. Choose another folder."
            ) from None
