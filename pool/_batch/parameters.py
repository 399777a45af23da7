"""A notebook's parameters, and the values typed for them.

A shell gives only text, so each parameter's default decides how that is read. Guessing would turn
`false` into a true string and a version `1.10` into 1.1.
"""

import ast
import copy
import csv
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal

import nbformat
from nbformat import NotebookNode

from pool._batch.literals import DEFINITIONS, UNKNOWN, KnownValues
from pool._batch.notebooks import parse_cell
from pool._common.errors import ConfigError
from pool._config.table import suggest

MAX_RUNS = 1000
_INJECTED = "injected-parameters"  # papermill's tag
_SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

Pairs = Sequence[Sequence[str]]


def combinations(
    notebook: NotebookNode, typed: Pairs, raw: Pairs, swept: Pairs
) -> list[dict[str, object]]:
    """The parameters of each run. The last sweep varies fastest."""
    names = [name for name, _ in (*typed, *raw, *swept)]
    if not names:
        return [{}]
    defaults = _defaults(notebook)
    for name in names:
        if name not in defaults:
            raise ConfigError(
                f"The notebook has no parameter {name!r}.{suggest(name, defaults)} "
                f"Its parameters cell sets: {', '.join(defaults) or 'nothing'}."
            )
        if names.count(name) > 1:
            raise ConfigError(f"The parameter {name} is given twice. Remove one.")
    fixed = {name: _read(name, text, defaults[name]) for name, text in typed}
    fixed.update((name, text) for name, text in raw)
    axes = {name: _read_sweep(name, text, defaults[name]) for name, text in swept}
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise ConfigError(
            f"This sweep has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it, or loop "
            "inside the notebook with %%parfor."
        )
    return [fixed | dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]


def _tagged(notebook: NotebookNode) -> list[NotebookNode]:
    code = (cell for cell in notebook.cells if cell.cell_type == "code")
    return [cell for cell in code if "parameters" in cell.metadata.tags]


def _defaults(notebook: NotebookNode) -> dict[str, object]:
    if len(cells := _tagged(notebook)) != 1:
        raise ConfigError(
            f"Parameters need one cell with the tag `parameters`, but the notebook has "
            f"{len(cells) or 'none'}. Put their defaults in one cell, and tag it in Jupyter's "
            "property inspector (the gear icon)."
        )
    names = KnownValues()
    try:
        for statement in parse_cell(cells[0]).body:
            if not isinstance(statement, (*DEFINITIONS, ast.Import, ast.ImportFrom)):
                names.follow(statement)
    except SyntaxError as error:
        raise ConfigError(f"The parameters cell is not valid Python: {error}. Fix it.") from None
    return names.values


def _literal(text: str) -> object:
    for read in (int, float, ast.literal_eval):
        try:
            return read(text.strip())
        except (ValueError, SyntaxError, TypeError):
            continue
    return UNKNOWN


def _read(name: str, text: str, default: object) -> object:
    value = _literal(text)
    if text == "None":
        return None
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        value, wanted = _SWITCHES.get(text.strip().lower(), UNKNOWN), "True or False"
    elif isinstance(default, int | float):
        wanted = "a number, like 12, 0.5 or 1e-3"
        if isinstance(value, bool) or not isinstance(value, int | float):
            value = UNKNOWN
        elif isinstance(default, int) and isinstance(value, float) and value.is_integer():
            value = int(Decimal(repr(value)))  # 1e6, for range(); 1e23 has no exact float
    elif isinstance(default, list | tuple | dict | set):
        wanted = f"a Python {type(default).__name__} in quotes, like its default"
        value = value if isinstance(value, list | tuple | dict | set) else UNKNOWN
    else:
        switch = {"true": True, "false": False}.get(text.lower(), text)
        return switch if value is UNKNOWN else value
    if value is UNKNOWN:
        raise ConfigError(
            f"{name} is {default!r} in the notebook, so {text!r} does not fit. Give {wanted}. "
            f"To pass it as text anyway, use -r {name} VALUE."
        )
    return value


def _read_sweep(name: str, text: str, default: object) -> list[object]:
    if text.lstrip().startswith("["):
        values = _literal(text)
    else:
        (texts,) = csv.reader([" ".join(text.splitlines())], skipinitialspace=True)
        values = [_read(name, item.strip(), default) for item in texts] if all(texts) else None
    if not isinstance(values, list) or not values:
        raise ConfigError(
            f"Cannot sweep {name} over {text!r}. Give values between commas, like 1,2,3, or a "
            'Python list in quotes, like "[[1, 2], [3, 4]]".'
        )
    if len(set(map(repr, values))) < len(values):
        raise ConfigError(f"The sweep of {name} has a value twice: {text}. Remove one.")
    return values


def as_source(value: object) -> str:
    """Write a value as Python that gives it back."""
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)


def _as_json(value: object) -> object:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return repr(value)


def inject(notebook: NotebookNode, values: Mapping[str, object]) -> NotebookNode:
    """Copy a notebook with a cell of parameters.

    It is laid out as papermill does it, whose own version makes tuples into text.
    """
    notebook = copy.deepcopy(notebook)
    if not values:
        return notebook
    lines = [f"{name} = {as_source(value)}" for name, value in values.items()]
    cell = nbformat.v4.new_code_cell("\n".join(["# Parameters", *lines]))
    cell.metadata.tags = [_INJECTED]
    cells = [old for old in notebook.cells if _INJECTED not in old.metadata.tags]
    cells.insert(cells.index(_tagged(notebook)[0]) + 1, cell)
    notebook.cells = cells
    notebook.metadata.papermill.parameters = {n: _as_json(value) for n, value in values.items()}
    return notebook
