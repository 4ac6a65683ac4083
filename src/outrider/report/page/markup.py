"""Builds HTML in such a way that all text is masked and escaped unless it is `Markup` already."""

from collections.abc import Iterable
from html import escape

from outrider.report.text import clean


class Markup(str):
    __slots__ = ()


Content = str | None | Iterable["Content"]


def tag(spec: str, *content: Content, **attributes: object) -> Markup:
    """`tag("p.note", text)`. In an attribute's name, `_` stands for `-`."""
    name, *classes = spec.split(".")
    pairs = {"class": " ".join(classes) or None} | attributes
    opening = "".join(
        f' {key.replace("_", "-")}="{escape(clean(str(value)))}"'
        for key, value in pairs.items()
        if value is not None
    )
    closing = "" if name in ("input", "meta") else f"</{name}>"
    return Markup(f"<{name}{opening}>{join(content)}{closing}")


def join(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(escape(clean(content.expandtabs(4))))
    return Markup("".join(map(join, content or ())))


def section(title: str, *content: Content) -> Markup:
    """Nothing at all if it has no content."""
    body = join(content)
    return tag("section", tag("h2", title), body, id=title.split()[-1].lower()) if body else body


def table(rows: list[list[str]]) -> Markup:
    """The first row is the head. A last cell of `slower` or `faster` colours its row."""
    head = tag("tr", (tag("th", cell, scope="col") for cell in rows[0]))
    body = (
        tag(
            f"tr.{row[-1]}" if row[-1] in ("slower", "faster") else "tr",
            (tag("td", c) for c in row),
        )
        for row in rows[1:]
    )
    return tag("div.card.wide", tag("table", tag("thead", head), tag("tbody", body)))
