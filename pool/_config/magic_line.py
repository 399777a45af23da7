"""The grammar that the magics share with batch runs, which read `%pool open` lines beforehand."""

import argparse
import shlex

from pool._config.flags import add_option_flags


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
