"""Loops that read and write one data frame."""

import re

import pytest

import pool
from tests.tasks.test_parfor import compare_with_serial

pytestmark = pytest.mark.filterwarnings("error::pool.PoolWarning")

FRAME = "df = pd.DataFrame({'x': [1., 2, 4], 'y': [3., None, 5]}); cols, r = ['x', 'y'], []\n"


@pytest.mark.parametrize(
    "loop",
    [
        "for c in cols: df[c] = df[c] - df[c].mean()",
        "for c in df.columns: df[c] = df[c].fillna(0)",
        "for c in df: df[c + '_z'] = df[c] / df.x.std()",
        "for i in range(2):\n s = df[cols[i]]\n df[cols[i]] = s.abs() + 1\n r.append(s.sum())",
        "for k in range(1, 4): df[f'lag{k}'] = df['x'].shift(k)",
        "for t in df.itertuples(): df.at[t.Index, 'y'] = t.x * 2",
        "for t in df.itertuples(): df.loc[t.Index, 'y'] = t.y / df['x'].sum()",
    ],
)
def test_accepted(p, loop):
    compare_with_serial(p, FRAME, loop)


def test_reading_a_row_with_a_date_changes_nothing(p):
    dated = FRAME + "df['day'] = pd.date_range('2020', periods=3)\n"
    compare_with_serial(p, dated, "for i in range(3): r.append(df.iloc[i].day)")


AFTER = "may be read after it has been written"
REFUSED = {
    "twice": ("", "for c in 'xx': df[c] = df[c].abs()", AFTER),
    "another's": ("", "for c in cols: df[c] = df[c] - df['x'].mean() - df[c]", AFTER),
    "a chain": ("", "for k in (1, 2): df[f'x{k}'] = df[f'x{k - 1}'].shift()", AFTER),
    "read back": ("", "for c in cols: df[c] = 1; r.append(df[c].sum())", AFTER),
    "read back from a pair": ("", "for c in cols: df[c], t = 1, 2; r.append(df[c].sum())", AFTER),
    "an inner loop": ("", "for c in cols:\n for _ in 'ab': df[c] = df[c].cumsum()", AFTER),
    "read later": ("", "for c in cols: f = lambda: df[c]; df[c] = 1; r.append(f())", AFTER),
    "a cell": ("", "for i in range(3): df.loc[i, 'x'] = df['x'].sum()", AFTER),
    "new rows": ("", "for i in range(5): df.loc[i, 'y'] = len(df['x'])", "may add rows"),
    "no rows": ("df = df[:0]", "for c in 'ab': df[c] = [len(df['x'])]", "may add rows"),
    "all of it": ("", "for c in cols: df[c] = df.sum(axis=1)", "`df.copy()`"),
    "rebound": ("", "for c in cols: c = 'x'; df[c] = df[c].cumsum()", "`df.copy()`"),
    "a series": ("s = df['x']", "for i in range(3): s[i] = abs(s[i])", "`s.copy()`"),
    "an alias": ("e = df", "for c in cols: df[c] = df[c].abs() + df[c] + e['x']", "with `e`"),
    "inside": ("e = [df]", "for c in cols: df[c] = df[c].abs() + df[c] + e[0].x", "shares its"),
    "a row, not a column": (
        "df.index = pd.MultiIndex.from_product([[0], range(3)])",
        "for c in cols: df[c] = df.loc[0, 1].sum()",
        "`df.copy()`",
    ),
    "rows ahead": ("", "for t in df.itertuples(): df.at[t.Index + 1, 'x'] = t.x", "runs over"),
    "equal labels": (
        "df.index = [0, 0, 1]",
        "for t in df.itertuples(): df.loc[t.Index, 'x'] = t.x",
        "runs over",
    ),
}


@pytest.mark.parametrize(("setup", "loop", "words"), REFUSED.values(), ids=REFUSED)
def test_refused(notebook, setup, loop, words):
    notebook.here("import pandas as pd\n" + FRAME + setup)
    with pytest.raises(pool.ConfigError, match=re.escape(words)):
        notebook.parfor(loop)


def test_a_function_quotes_a_global(notebook, p):
    notebook.here("import pandas as pd\n" + FRAME)
    notebook.here("""
        thr = 1
        def count(_): return len(df.query('x > @thr'))
        def own(thr): return len(df.query('x > @thr'))
    """)
    assert p.map(notebook["count"], [0]) == [p.submit(notebook["count"], 0).result()] == [2]
    notebook.parfor("for i in [0]: r.append(count(i))")
    notebook.parfor("for thr in [2]: r.append(own(thr))")
    assert notebook["r"] == [2, 1]
