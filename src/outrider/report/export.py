"""A trace for other tools: Perfetto's JSON, or the phase format. Secrets are masked."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from outrider.record.masking import mask
from outrider.record.spans import Span, Track, whole_number
from outrider.timeline.lanes import lay_out
from outrider.timeline.sources.phases import SCHEMA, TRACK_EXTRAS
from outrider.timeline.trace import Trace, masked

COUNTERS = {"cpu": "CPU %", "rss": "memory bytes", "gpu": "GPU %", "gpu_memory": "GPU bytes"}

_encode = json.JSONEncoder(separators=(",", ":")).encode


def perfetto(trace: Trace) -> Iterator[str]:
    """Perfetto drops slices that straddle each other, so each lane becomes a thread."""
    yield '{"displayTimeUnit":"ms","traceEvents":['
    yield from _joined(_events(trace))
    yield "]}\n"


def phases(trace: Trace) -> Iterator[str]:
    head = {"schema": SCHEMA, "t0": trace.start, "t_end": trace.end, "total_s": trace.seconds}
    yield _encode(head)[:-1] + ',"phases":['
    yield from _joined(_phases(trace.spans))
    yield "]}\n"


def _joined(values: Iterator[dict[str, Any]]) -> Iterator[str]:
    separator = "\n"
    for value in values:
        yield separator + _encode(value)
        separator = ",\n"


def _events(trace: Trace) -> Iterator[dict[str, Any]]:
    """In whole microseconds, since fractions would round some children out of their parents."""
    zero = trace.start
    safe = cache(mask)
    processes = lay_out(trace.spans)
    ranks: dict[object, int] = {}
    tid = len(processes)
    for pid, process in enumerate(processes, 1):
        ranks.setdefault((process.track.attempt, process.track.rank), pid)
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": process.name}}
        yield {"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": pid}}
        for lane in process.lanes:
            place = {"pid": pid, "tid": (tid := tid + 1)}
            title = safe(lane.name) or "main"
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": title}}
            for span in lane.spans:
                start, end = round((span.start - zero) * 1e6), round((span.end - zero) * 1e6)
                shape = {"ph": "X", "dur": end - start} if span.end > span.start else {"ph": "i"}
                extra = {"args": masked(span.extra)} if span.extra else {}
                yield {"name": safe(span.name), "ts": start, **shape, **place, **extra}
    for sample in trace.samples:
        owner = ranks.get((sample.get("attempt", 0), sample.get("rank")))
        at = round((sample["t"] - zero) * 1e6)
        for key, name in COUNTERS.items():
            if owner and sample.get(key) is not None:
                yield {
                    "ph": "C",
                    "name": name,
                    "pid": owner,
                    "ts": at,
                    "args": {"value": sample[key]},
                }


def _phases(spans: list[Span]) -> Iterator[dict[str, Any]]:
    safe, place = cache(mask), cache(_place)
    for span in spans:
        keys, more = place(span.track)
        yield {
            "name": safe(span.name),
            "start": span.start,
            "end": span.end,
            **keys,
            "extra": masked(span.extra) | more,
            "dur_s": span.end - span.start,
        }


def _place(track: Track) -> tuple[dict[str, Any], dict[str, Any]]:
    stage = whole_number(track.stage)
    keys = {
        "stage_id": stage if str(stage) == track.stage and stage is not None else track.stage,
        "replica_id": track.replica or 0,
        "pid": track.pid or 0,
        "role": track.role or "",
    }
    blank = Track()
    more = {k: value for k in TRACK_EXTRAS if (value := getattr(track, k)) != getattr(blank, k)}
    return masked(keys), {"track": masked(more)} if more else {}
