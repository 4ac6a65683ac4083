"""Rows of plain values as aligned columns."""

from typing import TextIO

from outrider.report.text import clean, screen, write


def show_columns(rows: list[dict[str, object]], stream: TextIO) -> None:
    """A column with no value is left out, and each line is cut to the screen."""
    names = [name for name in (rows[0] if rows else ()) if any(r[name] is not None for r in rows)]
    cells = [[name.upper() for name in names]]
    cells += [["-" if r[name] is None else clean(str(r[name])) for name in names] for r in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    _, limit = screen(stream)
    for line in cells if rows else ():
        write("  ".join(map(str.ljust, line, widths))[:limit].rstrip(), stream)
