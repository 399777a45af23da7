"""Tab completion for the magics' lines and for `spmd.`.

It reads the magics' own parsers and files on this machine. It asks no worker and no scheduler, and
reads no attribute of `spmd`, some of which would look for GPUs.
"""

import argparse
import contextlib
import re
from collections.abc import Iterable
from typing import Any

from IPython.core.completer import (
    CompletionContext,
    SimpleCompletion,
    SimpleMatcherResult,
    context_matcher,
)
from IPython.core.interactiveshell import InteractiveShell

import pool
from magics.cells import spmd_parser
from magics.choices import choices_for, members_of_spmd
from magics.parfor import parfor_parser
from magics.parsing import Parser, split
from magics.verbs import VERBS, verb_parser

_CELL_PARSERS = {"%%spmd": spmd_parser, "%%parfor": parfor_parser}
_MAGIC = re.compile(r"\s*(?:[\w, ]+=\s*)?(%pool|%%spmd|%%parfor)\s(.*)")
_ATTRIBUTE = re.compile(r"(?<![\w.%])spmd\.(?:(\w+)\.)?(\w*)$")


def enable_completion(shell: InteractiveShell) -> None:
    # Above IPython's own, which are then not even run.
    @context_matcher(identifier="pool", priority=10)
    def matcher(context: CompletionContext) -> SimpleMatcherResult:
        typed = ""
        offers: list[SimpleCompletion] = []
        before = context.text_until_cursor
        if magic := _MAGIC.fullmatch(before):
            # With a broken pool.toml or an open quote, running the line will say what is wrong.
            with contextlib.suppress(pool.PoolError, OSError):
                typed, offers = _complete_line(*magic.groups())
        elif (attribute := _ATTRIBUTE.search(before)) and _means_ours(shell, context.full_text):
            typed, members = attribute[2], members_of_spmd(attribute[1])
            offers = [SimpleCompletion(n, type=t) for n, t in members if n.startswith(typed)]
        return {"completions": offers, "matched_fragment": typed, "suppress": True, "ordered": True}

    assert shell.Completer is not None
    matchers: list[Any] = shell.Completer.custom_matchers
    # After %reload_ext there is still only one.
    matchers[:] = [*(m for m in matchers if getattr(m, "__module__", "") != __name__), matcher]


def _means_ours(shell: InteractiveShell, cell: str) -> bool:
    return cell.lstrip().startswith("%%spmd") or shell.user_ns.get("spmd") is pool.spmd


def _complete_line(magic: str, line: str) -> tuple[str, list[SimpleCompletion]]:
    """The part of a word that is typed, and what can replace it."""
    done, _, typed = line.rpartition(" ")
    words = split(done)
    if typed.startswith("--") and "=" in typed:
        flag, _, typed = typed.partition("=")
        words.append(flag)
    texts: Iterable[str]
    if magic in _CELL_PARSERS:
        texts = _next_words(_CELL_PARSERS[magic](), words, typed)
    elif words in ([], ["help"]):
        texts = [*VERBS, *["help"] * (not words)]
    else:
        texts = _next_words(verb_parser(words[0]), words[1:], typed)
    fitting = [text for text in texts if text.lower().startswith(typed.lower())]
    # With no offer at all, IPython would list Python's names.
    return typed, [
        SimpleCompletion(text, type="param" if text.startswith("-") else "keyword")
        for text in fitting or [typed]
    ]


def _next_words(parser: Parser, words: list[str], typed: str) -> list[str]:
    flags = {flag: action for action in parser.arguments for flag in action.option_strings}
    awaited: argparse.Action | None = None
    given = []
    for word in words:
        if awaited is None and not word.startswith("-"):
            given.append(word)
        awaited = flags[word] if word in flags and flags[word].nargs != 0 else None
    if awaited is not None:
        return choices_for(awaited.dest, typed)
    places = [action.dest for action in parser.arguments if not action.option_strings]
    is_place = len(given) < len(places) and not typed.startswith("-")
    values = choices_for(places[len(given)], typed) if is_place else []
    return values or [flag for flag in flags if flag.startswith("--")]
