"""Nothing public is missing from the manual, and the manual names nothing that is not there."""

import inspect
import re

import pytest

import pool
import pool.schedulers
from pool._config.table import OPTIONS
from tests.manual.pages import NOTEBOOKS, PAGES
from tests.manual.surface import OPTION_FLAGS, PARSERS, flags

REFERENCE = PAGES["docs/reference.md"]
EVERY_SPAN = [span for page in PAGES.values() for span in page.spans]


def members(thing):
    names = {*dir(thing), *getattr(thing, "__annotations__", ())}
    return {name for name in names if not name.startswith("_")}


POOL_MEMBERS = members(pool.Pool) | {"job"}  # which is set when a pool is made


def words(text):
    return set(re.findall(r"[\w-]+", text))


def spelt_out(name, function):
    """Whether one code span has a call of `name` with all of the function's own parameters."""
    wanted = [
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        # The last of these are shared by several functions, and described once.
        if parameter.name != "self" and parameter.name not in ("axis", "device")
    ]
    return any(s.startswith(f"{name}(") and words(s) >= set(wanted) for s in EVERY_SPAN)


@pytest.mark.parametrize("verb", PARSERS)
def test_every_magic_and_command_is_listed_with_its_flags(verb):
    row = REFERENCE.row(verb) + (REFERENCE.row("pool run") if verb == "pool submit" else "")
    assert REFERENCE.row(verb)
    unlisted = flags(PARSERS[verb]) - words(row)
    if "[OPTIONS]" in row:
        assert unlisted == OPTION_FLAGS
    else:  # the page names these two once, for all commands
        assert unlisted <= ({"--via", "--python"} if verb.startswith("pool ") else set())


def test_every_option_is_listed():
    assert [key for key in OPTIONS if not PAGES["docs/profiles.md"].row(key)] == []


def test_every_public_name_is_listed():
    listed = {match for s in REFERENCE.spans for match in re.findall(r"^(?:pool|p)\.\w+", s)}
    assert {f"pool.{name}" for name in pool.__all__} - listed == set()
    assert {f"p.{name}" for name in POOL_MEMBERS} - listed == set()
    assert members(pool.spmd) - words(" ".join(PAGES["docs/spmd.md"].spans)) == set()
    assert set(pool.schedulers.__all__) - words(PAGES["docs/schedulers.md"].text) == set()


def test_every_member_of_a_public_type_is_listed():
    for name in set(pool.__all__) - {"Pool"}:
        if inspect.isclass(kind := getattr(pool, name)) and not issubclass(kind, Exception):
            assert members(kind) - words(REFERENCE.row(f"pool.{name}")) == set(), name


def test_every_parameter_is_spelt_out():
    functions = {
        f"{prefix}{name}": function
        for prefix, owner in [("pool.", pool), ("p.", pool.Pool), ("", type(pool.spmd))]
        for name, function in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_")
    }
    assert len(functions) > 40
    assert [name for name, function in functions.items() if not spelt_out(name, function)] == []


@pytest.mark.parametrize("name", PAGES | NOTEBOOKS)
def test_what_a_page_names_exists(name):
    known = {
        "pool": {*pool.__all__, "schedulers", "toml"},
        "p": POOL_MEMBERS,
        "spmd": members(pool.spmd),
    }
    unknown = []
    for span in (PAGES | NOTEBOOKS)[name].spans:
        for owner, member in re.findall(r"(?<![\w./-])(pool|p|spmd)\.([a-zA-Z]\w*)", span):
            unknown += [span] * (member not in known[owner])
        span = span.replace("%pool help", "%pool status")  # which is no verb, and has no flags
        if verb := re.match(r"%?pool [a-z]+|%%(spmd|parfor)", span):
            # What is in quotes, or after an equals sign, belongs to another program.
            used = set(re.findall(r"(?<=[ \[])--[a-z-]+", re.sub(r"""(["']).*?\1""", "", span)))
            parser = PARSERS.get(verb[0])
            unknown += [span] * (parser is None or not used <= flags(parser) | {"--help"})
    assert unknown == []
