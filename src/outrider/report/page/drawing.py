"""The data that the page's script draws: spans by process and lane, and the samples."""

import heapq
from collections import defaultdict
from typing import Any

from outrider.record.reader import Event
from outrider.record.spans import Span
from outrider.report.text import clean
from outrider.timeline.analysis import Timeline
from outrider.timeline.lanes import Lane, lay_out
from outrider.timeline.trace import Interval, masked, process_name

MOST_DRAWN = 250_000
MOST_POINTS = 200_000
PLOTS = {
    "cpu": ("CPU", "%"),
    "rss": ("Memory", "bytes"),
    "gpu": ("GPU", "%"),
    "gpu_memory": ("GPU memory", "bytes"),
}
_UNSAID = {"life", "wait", "open", "raised", "silence", "chunks", "ready_after"}


def drawing(timeline: Timeline, stalls: list[Interval]) -> dict[str, Any]:
    """Times are whole microseconds after the start."""
    trace = timeline.trace
    spans = trace.spans
    if len(spans) > MOST_DRAWN:
        spans = heapq.nlargest(MOST_DRAWN, spans, key=lambda span: span.end - span.start)
    columns = _Columns(timeline)
    gaps = [interval for gap in timeline.gaps for interval in gap.intervals][:MOST_DRAWN]
    groups = [
        {"name": name, "lanes": [[columns.band(name, kind, intervals)]]}
        for name, kind, intervals in (("stalled", "open", stalls), ("no phase", "gap", gaps))
        if intervals
    ]
    processes = lay_out(spans)
    names = {process.track.rank: process_name(process.track) for process in reversed(processes)}
    groups += [
        {"name": clean(process.name), "lanes": [columns.rows(lane) for lane in process.lanes]}
        for process in processes
    ]
    return {
        "length": max(round(trace.seconds * 1e6), 1),
        "groups": groups,
        "kinds": [[clean(name), family, kind] for name, family, kind in columns.kinds],
        "notes": [clean(note)[:400] for note in columns.notes],
        "plots": _plots(trace.samples, trace.start, names),
    }


class _Columns:
    """A row is a flat list, four numbers a span: start after the last one's, length, kind, note."""

    def __init__(self, timeline: Timeline) -> None:
        self._zero, self._names = timeline.trace.start, timeline.names
        longest = sorted(timeline.rows, key=lambda row: -row.self_seconds)
        order = dict.fromkeys(row.name for row in longest if not (row.life or row.wait))
        self._families = {name: number for number, name in enumerate(order)}
        self._waits = {row.name for row in timeline.rows if row.wait}
        self.kinds: dict[tuple[str, int, str], int] = {}
        self.notes = {"": 0}

    def rows(self, lane: Lane) -> list[list[int]]:
        levels: dict[int, list[tuple[float, float, int, int]]] = defaultdict(list)
        for span, depth in zip(lane.spans, lane.depths, strict=True):
            levels[depth].append((span.start, span.end, self._kind(span), self._note(span)))
        return [self._flat(level) for level in levels.values()]

    def band(self, name: str, kind: str, intervals: list[Interval]) -> list[int]:
        number = self.kinds.setdefault((name, 0, kind), len(self.kinds))
        merged: list[tuple[float, float, int, int]] = []
        for start, end in sorted(intervals):
            if merged and start <= merged[-1][1]:
                start, reached, *_ = merged.pop()
                end = max(end, reached)
            merged.append((start, end, number, 0))
        return self._flat(merged)

    def _flat(self, level: list[tuple[float, float, int, int]]) -> list[int]:
        flat: list[int] = []
        last = 0
        for start, end, kind, note in level:
            first = round((start - self._zero) * 1e6)
            flat += (first - last, round((end - self._zero) * 1e6) - first, kind, note)
            last = first
        return flat

    def _kind(self, span: Span) -> int:
        family = self._names[span.name]
        kind = "mark" if span.end == span.start else "wait" if family in self._waits else ""
        if span.extra:
            kind = next(
                (k for k in ("open", "raised", "life", "silence") if span.extra.get(k)), kind
            )
        return self.kinds.setdefault(
            (span.name, self._families.get(family, 0), kind), len(self.kinds)
        )

    def _note(self, span: Span) -> int:
        if not span.extra:
            return 0
        said = masked({k: v for k, v in span.extra.items() if k not in _UNSAID})
        note = ", ".join(f"{key}={value}" for key, value in said.items())
        return self.notes.setdefault(note, len(self.notes))


def _plots(samples: list[Event], zero: float, names: dict[int | None, str]) -> list[dict[str, Any]]:
    """A long run keeps the highest of each few samples, since peaks are what kills a job."""
    step = len(samples) // MOST_POINTS + 1
    processes: dict[tuple[str, int], list[Event]] = defaultdict(list)
    for sample in samples:
        name = names.get(sample.get("rank", -1), str(sample.get("name")))
        processes[name, sample.get("attempt", 0)].append(sample)
    plots = []
    for key, (title, unit) in PLOTS.items():
        lines = []
        for (name, _), own in processes.items():
            points = [(round((s["t"] - zero) * 1e6), s[key]) for s in own if s.get(key) is not None]
            groups = (points[at : at + step] for at in range(0, len(points), step))
            if kept := [max(group, key=lambda point: point[1]) for group in groups]:
                times, values = zip(*kept, strict=True)
                lines.append({"name": clean(name), "times": times, "values": values})
        if lines:
            plots.append({"title": title, "unit": unit, "lines": lines})
    return plots
