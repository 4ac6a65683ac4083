"""The steps and silences of plain logs."""

from collections.abc import Sequence
from pathlib import Path

from outrider.errors import OutriderError
from outrider.logs.steps import read_steps
from outrider.record.spans import Span, Track
from outrider.timeline.trace import Trace


def read_logs(paths: Sequence[Path]) -> Trace:
    times = read_steps(paths)
    if times.start is None or times.end is None:
        raise OutriderError(
            f"{', '.join(map(str, paths))} is no run or trace, and has no timestamps",
            "Give a run, a phase file, a Chrome trace, or a log whose lines say the time.",
        )
    spans = []
    for step in times.steps:
        extra = {"item": step.name, "file": Path(step.file).name, "line": step.line}
        track = Track(title=step.group, thread=step.name)
        ending = {} if step.finished else {"open": True}
        spans.append(Span(step.group, step.start, step.end, track, extra | ending))
    for silence in times.silences:
        place = f"{Path(silence.file).name}:{silence.line}"
        # An engine says nothing while it waits for a step: that time has a name already.
        if not any(step.start < silence.end and silence.start < step.end for step in times.steps):
            track = Track(title="no output", thread=place)
            extra = {"silence": True, "after": silence.text[:200]}
            spans.append(Span(f"silence after {place}", silence.start, silence.end, track, extra))
    notes = [] if spans else ["The log shows no steps of a known engine, and no long silence."]
    return Trace("log", spans, times.start, times.end, notes=notes)
