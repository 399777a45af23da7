"""What the product offers, read from its own parsers."""

import argparse

from magics.cells import parfor_parser, spmd_parser
from magics.verbs import VERBS, verb_parser
from pool._cli import build_parser
from pool._config import add_option_flags


def flags(parser):
    return {flag for action in parser._actions for flag in action.option_strings} - {"-h", "--help"}


def _commands():
    (action,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return action.choices


def _option_flags():
    add_option_flags(parser := argparse.ArgumentParser())
    return flags(parser)


PARSERS = {
    "%%spmd": spmd_parser(),
    "%%parfor": parfor_parser(),
    **{f"%pool {verb}": verb_parser(verb) for verb in VERBS},
    **{f"pool {verb}": parser for verb, parser in _commands().items()},
}
OPTION_FLAGS = _option_flags()
