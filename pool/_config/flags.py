"""Options as command-line flags, in both directions, and the words of a `%pool open` line.

The magics share that grammar with batch runs, which read such lines beforehand.
"""

import argparse
import shlex
from collections.abc import Mapping
from typing import Any

from pool._config.table import OPTIONS, read_settings


def flag_for(key: str) -> str:
    """Spell an option's key as a flag, such as `--gpus-per-node`."""
    return "--" + key.replace("_", "-")


class _JoinWords(argparse.Action):
    """Joins a repeated flag's values into one text, which is split later like any other."""

    def __call__(self, parser: object, namespace: object, values: object, _: object = None) -> None:
        setattr(namespace, self.dest, f"{getattr(namespace, self.dest, '')} {values}".lstrip())


def add_option_flags(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each option. Values stay text: pass them to `resolve` as overrides."""
    for key, option in OPTIONS.items():
        styles: dict[str, dict[str, Any]] = {
            "once": {"metavar": option.metavar},
            "repeated": {"metavar": option.metavar, "action": "append"},
            "words": {"metavar": option.metavar, "action": _JoinWords},
            "switch": {"action": argparse.BooleanOptionalAction},
        }
        parser.add_argument(
            flag_for(key),
            dest=key,
            default=argparse.SUPPRESS,
            help=option.help + ("; repeatable" if option.flag == "repeated" else ""),
            **styles[option.flag],
        )


def format_flags(overrides: Mapping[str, object]) -> str:
    """Shell-quoted flags that parse back to the same values."""
    return write_flags(read_settings(overrides))


def write_flags(settings: Mapping[str, Any]) -> str:
    """Write flags for values that are already read, such as the fields of `Options`."""
    flags = []
    for key, value in settings.items():
        option = OPTIONS[key]
        if option.flag == "switch":
            flags.append(flag_for(key if value else f"no_{key}"))
            continue
        if isinstance(value, dict):
            texts = [f"{name}={text}" for name, text in value.items()]
        elif key == "setup" and not value:
            texts = [""]  # clears the profile's lines
        else:
            texts = list(value) if option.flag == "repeated" else [option.write(value)]
        for text in texts:
            # After a space, argparse would take a leading dash for the next flag.
            flags.append(
                f"{flag_for(key)}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"
            )
    return " ".join(flags)


def split_words(line: str) -> list[str]:
    """Words as a shell splits them. A # begins a comment only at the start of a word."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace += "\N{NO-BREAK SPACE}"
    words = []
    while not line[lexer.instream.tell() :].lstrip().startswith("#"):  # type: ignore[attr-defined]
        if (word := lexer.get_token()) is None:
            break
        words.append(word)
    return words


def add_open_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="PROFILE, then N or MIN:MAX")
    parser.add_argument("--no-wait", action="store_true", help="return while the job queues")
    parser.add_argument("--dry-run", action="store_true", help="print the job script and stop")
    parser.add_argument("--name", help="a name for `%%pool attach` and the `pool` command")
    parser.add_argument("--keep", action="store_true", help="outlive this kernel")
    add_option_flags(parser)


def looks_like_size(word: str) -> bool:
    """Whether a word is meant as a size.

    A wrong one counts, such as -1 or .5, which is then refused as a size and not as a profile.
    """
    return word[:1] in set("0123456789:-+.")


def add_via_flags(parser: argparse.ArgumentParser) -> None:
    """For a command about pools that are open already."""
    parser.add_argument("--via", metavar="[USER@]HOST", help="on that host, by ssh")
    parser.add_argument("--python", metavar="PATH", help="with --via: the Python there")
