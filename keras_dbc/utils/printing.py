"""Tables for a terminal and for a notebook, in which users' text stays text."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

LINE_LENGTH = 100


def printable(name: Any) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def number(value: Any) -> str:
    """Three or four digits, at any scale. A value for each class is shown as their mean."""
    if value is None:
        return ""
    mean = float(np.mean(value))
    return f"{mean:.3f}" if 0.1 <= abs(mean) <= 1 or mean == 0 else f"{mean:.4g}"


def as_text(rows: Sequence[Sequence[str]]) -> str:
    """The first column flush left, and the others flush right."""
    if not rows:
        return ""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows)
    return "\n".join(lines)


def as_html(
    rows: Sequence[Sequence[str]], before: Sequence[str] = (), after: Sequence[str] = ()
) -> str:
    """A table whose first row is its head, between paragraphs."""

    def tagged(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    table = "".join(f"<tr>{tagged('td' if i else 'th', row)}</tr>" for i, row in enumerate(rows))
    content = f"{tagged('p', before)}<table>{table}</table>{tagged('p', after)}"
    # These classes keep a notebook from typesetting a name that holds dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
