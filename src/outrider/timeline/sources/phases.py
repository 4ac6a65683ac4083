"""The phase format, schema 1: `t0`, `t_end`, and a flat list of `phases`."""

from typing import Any

from outrider.errors import OutriderError
from outrider.record.spans import LATEST, NO_EXTRA, Span, Track, whole_number
from outrider.timeline.trace import Trace, close_open

SCHEMA = 1
TRACK_EXTRAS = ("rank", "thread", "attempt", "host", "parent_pid", "title")
"""What the format has no key for. An export keeps it in `extra`, under `track`."""


def read_phases(document: dict[str, Any], name: str) -> Trace:
    if document.get("schema", SCHEMA) != SCHEMA:
        raise OutriderError(
            f"{name} has schema {document['schema']!r:.40}, and this release reads {SCHEMA}",
            "Upgrade Outrider, or write schema 1.",
        )
    tracks: dict[tuple[object, ...], Track] = {}
    spans: list[Span] = []
    try:
        first, last = (_time(document, key) for key in ("t0", "t_end"))
        for phase in document["phases"]:
            spans.append(_span(phase, tracks))
    except (TypeError, ValueError) as error:
        raise OutriderError(
            f"{name}, after {len(spans):,} phases: {error}",
            "Each phase needs a `name`, and a `start` and an `end` in seconds.",
        ) from None
    if first is not None and last is not None and last < first:
        raise OutriderError(f"{name}: `t_end` is before `t0`", "Mend or remove the two keys.")
    # The file is only ever appended to, so it may hold earlier runs too.
    low, high = -LATEST if first is None else first, LATEST if last is None else last
    trace = Trace.around("phases", [s for s in spans if s.end >= low and s.start <= high])
    trace.leftover = len(spans) - len(trace.spans)
    trace.start = trace.start if first is None else first
    trace.end = max(trace.end if last is None else last, trace.start)
    close_open(trace.spans, trace.end)
    return trace


def _span(phase: Any, tracks: dict[tuple[object, ...], Track]) -> Span:
    if type(phase) is not dict or type(phase.get("name")) is not str:
        raise ValueError("the next has no `name`")
    get = phase.get
    start, end, extra = _time(phase, "start"), _time(phase, "end"), get("extra")
    if start is None:
        raise ValueError("the next has no `start`")
    extra = extra if extra and type(extra) is dict else NO_EXTRA
    if end is None and (length := _time(phase, "dur_s")) is not None:
        end = start + length
    if end is None:
        end, extra = start, {**extra, "open": True}
    more = {}
    if type(extra) is dict and type(extra.get("track")) is dict:
        more = extra.pop("track")
    key = (get("pid"), get("stage_id"), get("replica_id"), get("role"), *more.items())
    if key not in tracks:
        tracks[key] = _track(phase, more)
    return Span(phase["name"], start, end if end > start else start, tracks[key], extra)


def _track(phase: dict[str, Any], more: dict[str, Any]) -> Track:
    stage, role = phase.get("stage_id"), phase.get("role")
    return Track(
        pid=whole_number(phase.get("pid")) or None,
        stage=None if stage is None else str(stage),
        replica=whole_number(phase.get("replica_id")),
        role=str(role) if role else None,
        rank=whole_number(more.get("rank")),
        thread=str(more.get("thread", "")),
        attempt=whole_number(more.get("attempt")) or 0,
        host=str(more.get("host", "")),
        parent_pid=whole_number(more.get("parent_pid")),
        title=str(more.get("title", "")),
    )


def _time(fields: dict[str, Any], key: str) -> float | None:
    value = fields.get(key)
    if value is None:
        return None
    if type(value) not in (float, int) or not -LATEST < value < LATEST:
        raise ValueError(f"`{key}` is {value!r:.40}, which is no time in seconds")
    return float(value)
