"""Tables for a terminal and for a notebook, in which users' text stays text."""

import html
import re
from collections.abc import Sequence

import numpy as np

from keras_dbc.utils.aliases import UserArray

LINE_LENGTH = 100


def printable(name: object) -> str:
    """The name as text, with control characters escaped."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(name))


def number(value: UserArray) -> str:
    """Three or four digits, at any scale. A value for each class is shown as their mean."""
    if value is None:
        return ""
    mean = float(np.mean(value))
    if mean == 0 or 0.1 <= abs(mean) <= 1:
        return f"{mean:.3f}"
    return f"{mean:.4g}"


def is_percentage(key: str) -> bool:
    return re.search("acc(uracy)?$", key, re.IGNORECASE) is not None


def metric(key: str, value: UserArray) -> str:
    """An accuracy as a percentage, and any other metric as a `number`."""
    if value is not None and is_percentage(key) and np.isfinite(value).all():
        return f"{np.mean(value):.1%}"
    return number(value)


def as_text(rows: Sequence[Sequence[str]]) -> str:
    """The first column flush left, and the others flush right."""
    if not rows:
        return ""
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for name, *cells in rows:
        padded = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join([name.ljust(name_width), *padded]))
    return "\n".join(lines)


def as_html(
    rows: Sequence[Sequence[str]], before: Sequence[str] = (), after: Sequence[str] = ()
) -> str:
    """A table whose first row is its head, between paragraphs."""

    def tagged(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    table = ""
    for index, row in enumerate(rows):
        cell_tag = "th" if index == 0 else "td"
        table += f"<tr>{tagged(cell_tag, row)}</tr>"
    content = f"{tagged('p', before)}<table>{table}</table>{tagged('p', after)}"
    # These classes keep a notebook from typesetting a name that holds dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
