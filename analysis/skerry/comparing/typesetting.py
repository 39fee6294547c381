"""A comparison as a LaTeX table."""

import re
from collections.abc import Sequence

import pandas as pd

from skerry.comparing.tables import TEXT_COLUMNS, headings, notes, readable
from skerry.errors import InputError
from skerry.maths import split_maths

# Braces keep a leading [ or * from being read as an argument of the previous row's \\.
ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "#$%&_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "µ": r"$\mu$",
    }
)


def _escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(ESCAPES))


def _cell(text: str, *, math: bool) -> str:
    text = " ".join(text.split())
    if not math:
        return _escaped(text)
    # In a formula too, a bare % would swallow the rest of the row, and a bare & would end the cell.
    return "".join(
        re.sub(r"(?<!\\)([%&#])", r"\\\1", part) if place % 2 else _escaped(part.replace(r"\$", "$"))
        for place, part in enumerate(split_maths(text))
    )


def _usual_columns(table: pd.DataFrame, comparison: pd.DataFrame) -> list[str]:
    """A paper has no room for what all rows share, and no use for the speed of the simulating machine."""
    dull = ["tokens/s", *(name for name in ("seeds", "nodes", "steps") if comparison[name].nunique() == 1)]
    if (comparison["status"] == "finished").all():
        dull.append("status")
    return [name for name in table if name not in dull]


def latex(comparison: pd.DataFrame, columns: Sequence[str] | None = None, *, math: bool = False) -> str:
    """The table of `compare` as a tabular for booktabs. `columns` picks by heading or by name.

    With `math`, what stands between two $ in a name stays a formula.
    """
    table = readable(comparison)
    names = {heading: name for name, heading in headings(comparison).items()}
    columns = [names.get(text, text) for text in columns or _usual_columns(table, comparison)]
    if unknown := [name for name in columns if name not in table]:
        raise InputError(f"the table has no column {unknown[0]!r}; it has {', '.join(map(repr, table))}")
    titles = [(headings(comparison) | {"arm": "method"}).get(name, name) for name in columns]
    rows = [[text[0].upper() + text[1:] for text in titles], *table[columns].to_numpy()]
    heading, *body = (" & ".join(_cell(text, math=math) for text in row) + r" \\" for row in rows)
    shared = [
        f"{name}: {table[name].iloc[0]}"
        for name in ("seeds", "nodes", "steps")
        if name not in columns and table[name].nunique() == 1
    ]
    remarks = [r"Needs \usepackage{booktabs}.", *notes(comparison)]
    remarks += [f"All rows have {', '.join(shared)}."] if shared else []
    return "\n".join(
        [
            *(f"% {' '.join(remark.split())}" for remark in remarks),
            rf"\begin{{tabular}}{{{''.join('l' if name in TEXT_COLUMNS else 'r' for name in columns)}}}",
            r"\toprule",
            heading,
            r"\midrule",
            *body,
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )
