"""Folds repeats: spans of one name in one place become a row, whatever rank they ran on."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby, repeat

from outrider.record.masking import mask
from outrider.record.spans import Span
from outrider.timeline.trace import covered_by, stage_name
from outrider.timeline.tree import TRACK, Tree

NUMBERED = 3  # From this many, `epoch 1`, `epoch 2` and so on are one phase.
GRAZED = 0.05  # With less of its time on the critical path, a row is drawn as beside it.
_NUMBER = re.compile(r"(?<=[#_ -])\d{1,18}$")
_WAITING = re.compile(r"(?i)(?<![a-z])(wait(ing)?|queued|lock|barrier)(?![a-z])")


@dataclass(eq=False)
class Row:
    name: str
    spans: list[Span]
    parent: "Row | None" = None
    depth: int = -1
    rows: list["Row"] = field(default_factory=list)
    start: float = 0
    end: float = 0
    seconds: float = 0
    """For how long at least one of its spans was going on, in the rank where that is longest."""
    self_seconds: float = 0
    """The share of `seconds` that no inner phase covers."""
    critical: float = 0
    """Its own time on the critical path."""
    on_path: bool = False

    @cached_property
    def stretches(self) -> list[list[Span]]:
        """Its spans, cut wherever the track changes."""
        return [list(own) for _, own in groupby(self.spans, TRACK)]

    @property
    def stage(self) -> str | None:
        return self.spans[0].track.stage

    @property
    def attempt(self) -> int:
        return self.spans[0].track.attempt

    @property
    def opens_stage(self) -> bool:
        return self.stage is not None and (self.parent is None or self.parent.stage != self.stage)

    @property
    def life(self) -> bool:
        return self.spans[0].extra.get("life") is True

    @cached_property
    def wait(self) -> bool:
        said = self.spans[0].extra.get("wait")
        return (
            bool(said) if said is not None else not self.rows and bool(_WAITING.search(self.name))
        )

    @property
    def label(self) -> str:
        """The name, with what sets it apart from its parent and its namesakes."""
        marks = []
        if self.stage is not None and self.opens_stage and not self.life:
            marks.append(stage_name(self.stage))
        if self.attempt and self.depth == 0:
            marks.append(f"attempt {self.attempt}")
        return f"{self.name} [{', '.join(marks)}]" if marks else self.name

    @property
    def title(self) -> str:
        """The name, for a sentence that stands alone."""
        if self.parent and "item" in self.parent.spans[0].extra and "item" in self.spans[0].extra:
            return self.parent.name if self.name == "running" else f"{self.parent.name} {self.name}"
        plain = self.stage is None or self.life
        return self.name if plain else f"{self.name} of {stage_name(str(self.stage))}"

    def walk(self) -> Iterator["Row"]:
        """The rows below this one, each before its own."""
        todo = self.rows[::-1]
        while todo:
            row = todo.pop()
            yield row
            todo += row.rows[::-1]


def row_names(spans: list[Span]) -> dict[str, str]:
    """For each name, that of its row."""
    stems = {name: _NUMBER.sub("*", name) for name in {span.name for span in spans}}
    uses = Counter(stems.values())
    safe = {stem: mask(stem) for stem in uses}
    return {n: safe[stem] if uses[stem] >= NUMBERED else mask(n) for n, stem in stems.items()}


def fold(tree: Tree, names: dict[str, str]) -> Row:
    root = Row("", [tree.root])
    one_place = len({(track.stage, track.attempt) for track in tree.tops}) == 1
    holders = {names.get(span.name, root.name) for span in chain(tree.children, tree.guests)}
    rows = [root]
    for row in rows:
        groups: dict[object, list[Span]] = defaultdict(list)
        for child in tree.inside(row.spans) if row.name in holders else ():
            name = names[child.name]
            groups[name if one_place else (name, child.track.stage, child.track.attempt)].append(
                child
            )
        row.rows = [Row(names[g[0].name], g, row, row.depth + 1) for g in groups.values()]
        rows += row.rows
        _measure(row, tree)
    for row in rows:
        row.rows.sort(key=lambda inner: (inner.start, inner.end))
    return root


def mark_critical(tree: Tree, rows: list[Row]) -> None:
    """`rows` has each before its own."""
    critical = tree.critical()
    for row in reversed(rows):
        row.critical = sum(map(critical.get, row.spans, repeat(0.0)))
        row.on_path = row.critical > GRAZED * row.seconds or any(
            inner.on_path for inner in row.rows
        )


def by_rank(row: Row) -> Iterable[list[Span]]:
    """Ranks do the same work side by side, so their times are compared and never added."""
    ranks: dict[object, list[Span]] = defaultdict(list)
    for own in row.stretches:
        ranks[own[0].track.rank, own[0].track.title] += own
    return ranks.values()


def _measure(row: Row, tree: Tree) -> None:
    row.start = row.end = row.spans[0].start
    for spans in by_rank(row):
        starts, ends = sorted([s.start for s in spans]), sorted([s.end for s in spans])
        row.start, row.end = min(row.start, starts[0]), max(row.end, ends[-1])
        if (seconds := covered_by(starts, ends)) > row.seconds:
            row.seconds, slowest = seconds, spans
    row.self_seconds = row.seconds
    if row.seconds and (row.rows or row.life):
        total = sum([span.end - span.start for span in slowest])
        outer = (s for s in slowest if s in tree.children or s in tree.guests)
        inner = sum([s.end - s.start - tree.self_time(s) for s in (slowest if row.life else outer)])
        row.self_seconds = max(row.seconds * (1 - inner / total), 0.0)
