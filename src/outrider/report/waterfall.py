"""A timeline for a terminal. The conclusions come last, where they stay in view."""

import textwrap

from outrider.report import tables
from outrider.report.text import clean
from outrider.timeline.analysis import Timeline
from outrider.timeline.compare import Comparison
from outrider.timeline.headline import precise, summarise

MOST_LINES = 30
_KINDS = {
    "critical": ("█", "#", "36", "critical path"),
    "beside": ("▒", "=", "34", "beside it"),
    "wait": ("░", "-", "2", "waiting"),
    "gap": ("·", ".", "33", "no phase"),
}
_STATUS = {"slower": "1;31", "faster": "32"}


def render(
    timeline: Timeline,
    comparison: Comparison | None = None,
    *,
    colour: bool,
    width: int,
    blocks: bool = True,
    everything: bool = False,
) -> str:
    """`blocks` is false where the terminal has only ASCII."""
    screen = _Screen(colour, min(max(width, 40), 140), blocks)
    most = None if everything else MOST_LINES
    headline, trace = summarise(timeline), timeline.trace
    outcome = f", {trace.outcome}" if trace.outcome else ""
    phases = f"{len(trace.spans):,} phase{'s' * (len(trace.spans) != 1)}"
    parts = [[screen.paint(precise(trace.seconds), "1") + f" in all, {phases}{clean(outcome)}"]]
    if timeline.rows:
        parts.append(screen.waterfall(timeline, most))
    if timeline.streams:
        parts.append(screen.table(tables.stream_table(timeline)))
    said = screen.wrap("Critical path: ", path) if (path := tables.critical_path(timeline)) else []
    for point in headline.points:
        said += screen.wrap("- ", point.summary)
        said += screen.wrap("  Do: ", point.advice) if point.advice else []
    parts.append(said + [line for note in headline.notes for line in screen.wrap("", note)])
    if comparison:
        parts.append(screen.table(tables.change_table(comparison, most)))
        parts[-1] += screen.wrap("", tables.judgement(comparison))
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


class _Screen:
    def __init__(self, colour: bool, width: int, blocks: bool) -> None:
        self.colour, self.width, self.blocks = colour, width, blocks

    def paint(self, text: str, code: str | None) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour and code and text else text

    def wrap(self, lead: str, text: str) -> list[str]:
        indent = " " * (len(lead) if len(lead) < 8 else 2)
        lines = textwrap.wrap(
            lead + clean(text), self.width, subsequent_indent=indent, break_on_hyphens=False
        )
        return [line.replace(lead, self.paint(lead, "1"), 1) for line in lines[:1]] + lines[1:]

    def waterfall(self, timeline: Timeline, most: int | None) -> list[str]:
        lines, hidden = tables.waterfall(timeline, most)
        wanted = max((len(_label(line, 200)) for line in lines), default=0)
        left = min(max(wanted, 5), (self.width - 18) * 3 // 5)
        cells = self.width - left - 18
        end = precise(timeline.trace.seconds)
        head = f"{'phase':{left}} {'time':>7} {'self':>7}  0{end:>{cells - 1}}"
        out = [self.paint(head, "2")]
        for line in lines:
            bar = "".join(self._cell(line.kind) if on else " " for on in line.cells(cells)).rstrip()
            text = f"{_label(line, left):{left}} {line.seconds:>7} {line.own:>7}  "
            code = _KINDS[line.kind][2]
            out.append(
                self.paint(text, code if line.kind == "gap" else None) + self.paint(bar, code)
            )
        used = {line.kind for line in lines}
        key = [f"{self._cell(kind)} {_KINDS[kind][3]}" for kind in _KINDS if kind in used]
        key += [f"({hidden:,} shorter not shown: --all)"] * bool(hidden)
        return out + [self.paint(line, "2") for line in self.wrap("", "  ".join(key))]

    def table(self, rows: list[list[str]]) -> list[str]:
        rows = [[clean(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        room = self.width - sum(widths[1:]) - 2 * len(widths[1:])
        if room < min(widths[0], 24):
            pairs = [zip(rows[0][1:], row[1:], strict=True) for row in rows[1:]]
            texts = [", ".join(f"{k} {v}".strip() for k, v in pair if v) for pair in pairs]
            entries = zip(rows[1:], texts, strict=True)
            return [rows[0][0], *(w for r, t in entries for w in self.wrap("- ", f"{r[0]}: {t}"))]
        widths[0] = min(widths[0], room)
        lines: list[str] = []
        for name, *figures in rows:
            cells = [cell.rjust(width) for cell, width in zip(figures, widths[1:], strict=True)]
            line = "  ".join([_cut(name, widths[0]).ljust(widths[0]), *cells]).rstrip()
            lines.append(self.paint(line, _STATUS.get(figures[-1]) if lines else "2"))
        return lines

    def _cell(self, kind: str) -> str:
        return _KINDS[kind][0 if self.blocks else 1]


def _label(line: tables.Line, width: int) -> str:
    indent = " " * min(2 * line.depth, width // 3)
    count = f" x{line.count:,}" if line.count > 1 else ""
    return (indent + _cut(clean(line.label), width - len(indent + count)) + count)[:width]


def _cut(text: str, width: int) -> str:
    """Names often differ only at their ends, so the middle goes."""
    if len(text) <= width:
        return text
    kept = max(width - 2, 2)
    return f"{text[: kept - kept // 2]}..{text[-(kept // 2) :]}"
