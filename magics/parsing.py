"""Reading a magic's line."""

import argparse
import contextlib
import difflib
import re
import shlex
from collections.abc import Iterator
from typing import Any, NoReturn

from pool import ConfigError
from pool._config.flags import split_words
from pool._config.table import GPU_CHOICE, GPU_WORDS, normalise


class HelpShown(Exception):
    """Ends a magic whose help has been printed."""


@contextlib.contextmanager
def as_magic() -> Iterator[None]:
    """Surround a magic's work.

    It ends quietly after --help, and shows an interrupt without the pool's own frames.
    """
    try:
        yield
    except HelpShown:
        pass
    except KeyboardInterrupt as error:
        vars(error).setdefault("_render_traceback_", lambda: ["KeyboardInterrupt"])
        raise


class Parser(argparse.ArgumentParser):
    """A parser for a magic's line, which raises where argparse would end the kernel."""

    def __init__(self, prog: str, takes: str = "[arguments]", **settings: Any) -> None:
        self.arguments: list[argparse.Action] = []
        # With no usage given, argparse makes one and then takes the magic's % for a format.
        super().__init__(prog, f"%(prog)s {takes}", allow_abbrev=False, **settings)

    def add_argument(self, *args: Any, **kwargs: Any) -> argparse.Action:
        self.arguments.append(super().add_argument(*args, **kwargs))
        return self.arguments[-1]

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{self.prog}: {message}. `{self.prog} --help` lists what it takes.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown

    def read(self, words: list[str]) -> dict[str, Any]:
        valid = [flag for action in self.arguments for flag in action.option_strings]
        try:
            known, unknown = self.parse_known_intermixed_args(words)
        except ConfigError as error:  # an unknown flag's value may have been taken for N
            if "invalid" in str(error):
                self._refuse_flags([w for w in words if w.partition("=")[0] not in valid], valid)
            raise
        self._refuse_flags(unknown, valid)
        if unknown:
            self.error(f"cannot use {shlex.join(unknown)}")
        return vars(known)

    def _refuse_flags(self, unknown: list[str], valid: list[str]) -> None:
        if flags := [word.partition("=")[0] for word in unknown if re.match(r"--?[^\W\d]", word)]:
            self.error("unknown option " + "; ".join(with_guess(flag, valid) for flag in flags))


def with_guess(word: str, valid: list[str]) -> str:
    """Add to a mistaken word what may have been meant."""
    if "--gpus-per-node" in valid and normalise(word.lstrip("-")) in GPU_WORDS:
        choice = GPU_CHOICE.replace("gpus_per_", "--gpus-per-")
        return f"{word} (did you mean {choice}?)"
    guesses = difflib.get_close_matches(word, valid, 1)
    return f"{word} (did you mean {guesses[0]}?)" if guesses else word


def split(line: str) -> list[str]:
    """Split a magic's line into words. Raises ConfigError if it cannot be read."""
    try:
        return split_words(line)
    except ValueError as error:
        raise ConfigError(f"Cannot read `{line}`: {str(error).lower()}.") from None
