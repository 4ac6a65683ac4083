"""Finds the rank, or the job of a scatter, that took far longer than its peers."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from outrider.record.masking import mask
from outrider.record.spans import Span, Track
from outrider.timeline.gaps import NOTABLE
from outrider.timeline.rows import Row
from outrider.timeline.trace import process_name
from outrider.timeline.tree import START

LEAST_S = 0.1
RATIO_ONCE, RATIO_REPEATED, RATIO_JOBS = 1.5, 1.15, 2.0
REPEATED = 10  # From this many repeats, a small difference is no accident.
EXPLAINS = 0.7  # An inner phase with this much of the delay is named in place of the outer.


@dataclass(eq=False)
class Straggler:
    row: Row
    who: str
    rank: int | None
    seconds: float
    typical: float
    """The median of its peers."""

    @property
    def excess(self) -> float:
        return self.seconds - self.typical


def find_stragglers(rows: list[Row], whole: float) -> list[Straggler]:
    least = max(NOTABLE * whole, LEAST_S)
    found = [
        straggler
        for row in rows
        if row.seconds >= least and len(row.spans) > 1 and not row.wait and not row.life
        for straggler in (_among_jobs(row) if is_scatter(row) else _among_ranks(row))
        if straggler.excess >= least
    ]
    by_place = {(s.row, s.who): s for s in found}
    explained = set()
    for inner in found:
        row = inner.row.parent
        while row:
            if (
                outer := by_place.get((row, inner.who))
            ) and inner.excess >= EXPLAINS * outer.excess:
                explained.add(outer)
            row = row.parent
    return sorted((s for s in found if s not in explained), key=lambda s: -s.excess)


def is_scatter(row: Row) -> bool:
    return len(row.spans) > 1 and "item" in row.spans[0].extra


def last_item(row: Row) -> str:
    return item_name(max(row.spans, key=lambda span: span.end))


def item_name(span: Span) -> str:
    return mask(str(span.extra.get("item", span.name)))


def _among_jobs(row: Row) -> list[Straggler]:
    if row.rows or len(row.spans) < 3:  # A job's time in the queue is not its own doing.
        return []
    typical = median([span.end - span.start for span in row.spans])
    return [
        Straggler(row, item_name(span), None, span.end - span.start, typical)
        for span in row.spans
        if span.end - span.start >= RATIO_JOBS * typical
    ]


def _among_ranks(row: Row) -> list[Straggler]:
    tracks: dict[Track, list[Span]] = defaultdict(list)
    for own in row.stretches:
        tracks[own[0].track] += own
    members: dict[tuple[str, int | None], list[Span]] = defaultdict(list)
    for track, spans in tracks.items():
        if track.rank is not None or track.stage is not None or track.title or not track.thread:
            members[process_name(track), track.rank] += spans
    if len(members) < 2:
        return []
    # Like is compared with like: only the repeats that every rank finished.
    done = {who: [s for s in spans if not (s.extra and _cut(s))] for who, spans in members.items()}
    repeats = min(map(len, done.values()))
    if not repeats:
        return []
    took, ended = {}, {}
    for who, spans in done.items():
        spans = sorted(spans, key=START)[:repeats]
        took[who] = sum([span.end - span.start for span in spans])
        ended[who] = sum([span.end - row.start for span in spans])
    typical, usual_end = _lower_median(took), _lower_median(ended)
    ratio = RATIO_REPEATED if repeats >= REPEATED else RATIO_ONCE
    # A rank that took long but finished with the rest came early, and was waiting for them.
    return [
        Straggler(row, *who, seconds, typical)
        for who, seconds in took.items()
        if seconds >= ratio * typical and ended[who] - usual_end >= (seconds - typical) / 2
    ]


def _cut(span: Span) -> bool:
    return "open" in span.extra or "raised" in span.extra


def _lower_median(values: dict[tuple[str, int | None], float]) -> float:
    return sorted(values.values())[(len(values) - 1) // 2]
