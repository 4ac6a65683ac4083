"""Arranges spans for drawing: by process, in as few lanes as hold them strictly nested."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

from outrider.record.spans import Span, Track
from outrider.timeline.trace import process_name
from outrider.timeline.tree import by_track


@dataclass
class Lane:
    name: str
    spans: list[Span] = field(default_factory=list)
    """In order, the outer before the inner."""
    depths: list[int] = field(default_factory=list)


@dataclass
class Process:
    name: str
    track: Track
    lanes: list[Lane]


def lay_out(spans: list[Span]) -> list[Process]:
    groups: dict[object, list[list[Span]]] = defaultdict(list)
    for track, own in by_track(spans):
        groups[track.process].append(own)
    processes = []
    for tracks in groups.values():
        tracks.sort(key=lambda own: (bool(own[0].track.thread), own[0].start))
        first = tracks[0][0].track
        name = process_name(first) + (f", attempt {first.attempt}" if first.attempt else "")
        processes.append(Process(name, first, _pack([p for own in tracks for p in _nested(own)])))
    return sorted(processes, key=_order)


def _order(process: Process) -> tuple[int, int, float]:
    rank = process.track.rank
    first = min(lane.spans[0].start for lane in process.lanes)
    return process.track.attempt, -1 if rank is None else rank, first


def _nested(spans: list[Span]) -> list[Lane]:
    """A track's lane, and one more for each span that straddles another's end."""
    lanes = [Lane(spans[0].track.thread)]
    ends: list[float] = []
    for span in spans:
        while ends and ends[-1] <= span.start:
            ends.pop()
        if ends and span.end > ends[-1]:
            lanes.append(Lane(span.track.thread, [span], [0]))
        else:
            lanes[0].spans.append(span)
            lanes[0].depths.append(len(ends))
            ends.append(span.end)
    return lanes


def _pack(pieces: list[Lane]) -> list[Lane]:
    """Let tasks and jobs that do not overlap share a lane. The first thread keeps the top."""
    lanes = [] if pieces[0].name else [pieces.pop(0)]
    free: list[tuple[float, int]] = []
    for piece in sorted(pieces, key=lambda piece: piece.spans[0].start):
        if free and free[0][0] < piece.spans[0].start:
            lane = lanes[at := heapq.heappop(free)[1]]
            lane.spans += piece.spans
            lane.depths += piece.depths
            lane.name = lane.name if lane.name == piece.name else f"lane {at + 1}"
        else:
            at = len(lanes)
            lanes.append(piece)
        heapq.heappush(free, (max([span.end for span in piece.spans]), at))
    return lanes
