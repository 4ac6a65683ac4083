"""Splits the time into the parts that have a name, and the gaps that have none.

A phase that wraps a whole process or stage, or most of the run, says nothing about where the time
went. The phases directly within such wrappers are the parts, and what is left of them the gaps.
"""

from collections import defaultdict
from dataclasses import dataclass

from outrider.record.spans import Span
from outrider.timeline.rows import Row, by_rank
from outrider.timeline.trace import Interval, covered, ready_at
from outrider.timeline.tree import Tree

MOST = 0.5
NOTABLE = 0.05  # The share of the whole from which something is worth a mention.

Sides = tuple[str | None, str | None]


@dataclass(eq=False)
class Gap:
    within: Row
    after: str | None
    before: str | None
    """The phases on either side. None is the start or the end of `within`."""
    intervals: list[Interval]
    seconds: float

    @property
    def start(self) -> float:
        return min(self.intervals)[0]

    @property
    def place(self) -> str:
        if self.before is not None and self.before == self.after:
            return f"between repeats of {self.before}"
        if self.before is not None:
            return f"before {self.before}"
        return (
            f"after {self.after}" if self.after is not None else f"in {self.within.name or 'all'}"
        )


def wrappers(root: Row) -> list[Row]:
    found = [root]
    for wrapper in found:
        found += [
            row
            for row in wrapper.rows
            if row.life or (row.rows and (row.opens_stage or _is_most(row, root)))
        ]
    return found


def _is_most(row: Row, root: Row) -> bool:
    """Whether it takes most of the time in one go. A loop's body does so bit by bit."""
    return max([span.end - span.start for span in row.spans]) > MOST * root.seconds and (
        "item" not in row.spans[0].extra
    )


def largest_part(outer: list[Row]) -> list[Row]:
    """The longest named part, then the innermost phase that makes up most of it, if one does."""
    known = set(outer)
    parts = [row for w in outer for row in w.rows if row not in known and not row.wait]
    parts = [row for row in parts if not row.spans[0].extra.get("silence")]
    if not parts:
        return []
    part = inner = max(parts, key=lambda row: row.seconds)
    while inner.rows:
        longest = max(inner.rows, key=lambda row: row.seconds)
        if longest.seconds <= MOST * part.seconds:
            break
        inner = longest
    return [part] if inner is part else [part, inner]


def find_gaps(tree: Tree, outer: list[Row], names: dict[str, str]) -> list[Gap]:
    """Each gap as it is in the rank where it is longest."""
    least = max(NOTABLE * outer[0].seconds, 1e-6)
    gaps: dict[tuple[Row, Sides], Gap] = {}
    for row in outer:
        for spans in by_rank(row):
            for sides, intervals in _between(tree, spans, names).items():
                gap = Gap(row, *sides, intervals, covered(intervals))
                if gap.seconds >= (gaps[row, sides].seconds if (row, sides) in gaps else least):
                    gaps[row, sides] = gap
    return sorted(gaps.values(), key=lambda gap: gap.start)


def _between(tree: Tree, spans: list[Span], names: dict[str, str]) -> dict[Sides, list[Interval]]:
    found: dict[Sides, list[Interval]] = defaultdict(list)
    for span in spans:
        after, gap = None, None
        # Once it is ready, a server with nothing to do is not a gap.
        for inner, start, end in tree.pieces(span, span.start, ready_at(span)):
            if inner is None:
                gap = (start, end)
                continue
            name = names[inner.name]
            if gap:
                found[after, name].append(gap)
            after, gap = name, None
        if gap:
            found[after, None].append(gap)
    return found
