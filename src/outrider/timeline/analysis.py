"""Everything that is worked out from a trace, and its form as JSON."""

from dataclasses import asdict, replace
from statistics import median
from typing import Any

from outrider.record.masking import mask
from outrider.record.spans import Span
from outrider.timeline.gaps import Gap, find_gaps, largest_part, wrappers
from outrider.timeline.rows import Row, fold, mark_critical, row_names
from outrider.timeline.stages import Stage, find_stages, in_turn
from outrider.timeline.stragglers import find_stragglers, is_scatter, last_item
from outrider.timeline.streams import stream_statistics
from outrider.timeline.trace import Trace, covered, paused_collector, process_name
from outrider.timeline.tree import Tree

SCHEMA = 1
LISTED = 1000  # Of spans that never ended, and of stragglers.


class Timeline:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        with paused_collector():
            tree = Tree(trace)
            self.names = row_names(trace.spans)
            self.root = fold(tree, self.names)
            self.rows = list(self.root.walk())
            outer = wrappers(self.root)
            # Between a log's steps the job is at work too: its gaps are its silences.
            self.gaps = [] if trace.source == "log" else find_gaps(tree, outer, self.names)
            self.largest = largest_part(outer)
            self.stages = find_stages(self.rows)
            self.in_turn, self.saving = in_turn(self.stages, trace.seconds)
            self.stragglers = find_stragglers(self.rows, trace.seconds)
            if slow := next((s for s in self.stragglers if s.rank is not None), None):
                tree.follow(replace(slow.row.spans[0].track, rank=slow.rank))
            mark_critical(tree, [self.root, *self.rows])
            flagged = [span for span in trace.spans if span.extra]
            self.streams = stream_statistics(flagged, self.names)
            self.unfinished = [span for span in flagged if span.extra.get("open")]

    @property
    def uncovered(self) -> float:
        return covered(interval for gap in self.gaps for interval in gap.intervals)

    @property
    def critical_path(self) -> list[Row]:
        """The rows with time of their own on it. With the root's, that adds up to the whole."""
        gaps = {gap.within: gap.start for gap in sorted(self.gaps, key=lambda gap: gap.seconds)}
        rows = [row for row in self.rows if row.critical > 0]
        return sorted(rows, key=lambda row: gaps.get(row, row.start))

    def to_json(self) -> dict[str, Any]:
        """Times of day become seconds after the start."""
        trace = self.trace
        ids = {row: number for number, row in enumerate(self.rows)}

        def refer(row: Row, seconds: float) -> dict[str, Any]:
            stage = row.stage and mask(row.stage)
            return {"phase": ids.get(row), "name": row.name, "stage": stage, "seconds": seconds}

        largest = [refer(row, row.seconds) for row in self.largest]
        return {
            "schema": SCHEMA,
            "source": trace.source,
            "outcome": trace.outcome,
            "start": trace.start,
            "seconds": trace.seconds,
            "spans": len(trace.spans),
            "leftover": trace.leftover,
            "stages": [self._stage(stage) for stage in self.stages],
            "in_turn": [self._stage(stage) for stage in self.in_turn],
            "overlap_saves_s": self.saving,
            "uncovered_s": self.uncovered,
            "gaps": [refer(gap.within, gap.seconds) | self._gap(gap) for gap in self.gaps],
            "largest": largest[0] | {"mostly": [*largest, None][1]} if largest else None,
            "critical_path": [
                refer(row, row.critical) | {"wait": row.wait} for row in self.critical_path
            ],
            "stragglers": [
                refer(s.row, s.seconds) | {"who": s.who, "rank": s.rank, "typical_s": s.typical}
                for s in self.stragglers[:LISTED]
            ],
            "unfinished": [self._unfinished(span) for span in self.unfinished[:LISTED]],
            "streams": [asdict(streams) for streams in self.streams],
            "phases": [
                refer(row, row.seconds)
                | {"parent": row.parent and ids.get(row.parent)}
                | self._row(row)
                for row in self.rows
            ],
        }

    def _row(self, row: Row) -> dict[str, Any]:
        lengths = [span.end - span.start for span in row.spans]
        fields = {
            "attempt": row.attempt,
            "count": len(lengths),
            "start_s": row.start - self.trace.start,
            "end_s": row.end - self.trace.start,
            "self_s": row.self_seconds,
            "critical_s": row.critical,
            "total_s": sum(lengths),
            "min_s": min(lengths),
            "median_s": median(lengths),
            "max_s": max(lengths),
            "wait": row.wait,
        }
        if is_scatter(row):
            return fields | {"last": last_item(row)}
        return fields

    def _stage(self, stage: Stage) -> dict[str, Any]:
        return {
            "stage": mask(stage.stage),
            "replica": stage.replica,
            "start_s": stage.start - self.trace.start,
            "seconds": stage.seconds,
            "waited_s": stage.waited,
        }

    def _gap(self, gap: Gap) -> dict[str, Any]:
        start, count = gap.start - self.trace.start, len(gap.intervals)
        return {"after": gap.after, "before": gap.before, "start_s": start, "count": count}

    def _unfinished(self, span: Span) -> dict[str, Any]:
        return {
            "name": mask(span.name),
            "who": process_name(span.track),
            "rank": span.track.rank,
            "start_s": span.start - self.trace.start,
            "seconds": span.end - span.start,
        }
