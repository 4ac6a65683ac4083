"""Whatever holds times becomes a trace. A new source is a file here, and a line in `load`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from outrider.errors import OutriderError
from outrider.record.reader import Run, is_run
from outrider.record.spans import span_files
from outrider.timeline.sources.chrome import read_chrome
from outrider.timeline.sources.document import is_trace, read_document
from outrider.timeline.sources.phases import Tracks, convert_early, read_phases
from outrider.timeline.sources.runs import read_recording, read_run
from outrider.timeline.trace import Trace, paused_collector, refuse_too_many


def load(paths: Sequence[Path]) -> Trace:
    """Read one run, or the files of one job: its logs, or a trace for each rank."""
    with paused_collector():
        for path in paths:
            path.stat()
            if path.is_dir() and (is_run(path) or span_files(path)):
                if len(paths) > 1:
                    raise OutriderError(
                        f"{path} is a whole run, and a timeline shows one",
                        "Name it alone, or compare two with --against.",
                    )
                return read_run(Run(path)) if is_run(path) else read_recording(path)
        files = [f for p in paths for f in (sorted(p.glob("*.json*")) if p.is_dir() else [p])]
        if traces := [file for file in files if is_trace(file)]:
            trace = _join([_read_file(file, alone=len(traces) == 1) for file in traces])
            if others := [path.name for path in paths if path.is_file() and path not in traces]:
                trace.notes.append(f"Left out of the timeline, as no traces: {', '.join(others)}.")
            return trace
        from outrider.timeline.sources.logs import read_logs

        return read_logs(paths)


def _read_file(path: Path, *, alone: bool) -> Trace:
    tracks: Tracks = {}
    document, whole = read_document(path, partial(convert_early, tracks))
    match document:
        case {"phases": list()}:
            trace = read_phases(document, str(path), tracks)
        case {"traceEvents": list()} | list():
            trace = read_chrome(document, str(path), "" if alone else path.name.split(".json")[0])
        case _:
            raise OutriderError(
                f"{path} has neither `phases` nor `traceEvents` at its top",
                "Give a file in the phase format, or a Chrome trace.",
            )
    if not whole:
        trace.notes.append(f"{path.name} is cut off; what precedes the cut is shown.")
    return trace


def _join(traces: list[Trace]) -> Trace:
    refuse_too_many(sum(len(trace.spans) for trace in traces))
    joined, *rest = [trace for trace in traces if trace.spans] or traces
    for trace in rest:
        joined.spans += trace.spans
        joined.notes += trace.notes
        joined.leftover += trace.leftover
        joined.start, joined.end = min(joined.start, trace.start), max(joined.end, trace.end)
    return joined
