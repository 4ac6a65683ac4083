"""Builds traces for the tests."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import outrider
from outrider.record.spans import Span, Track
from outrider.timeline.analysis import Timeline
from outrider.timeline.headline import summarise
from outrider.timeline.trace import Trace

T0 = 1_700_000_000.0
MAIN = Track(pid=1)


def span(name, start, end, track=MAIN, **extra):
    return Span(name, T0 + start, T0 + end, track, extra)


def analyse(*spans, source="recording"):
    return Timeline(Trace.around(source, list(spans)))


def outline(timeline):
    return [" " * row.depth + f"{row.name}:{len(row.spans)}" for row in timeline.rows]


def points(timeline):
    return {point.topic: point for point in reversed(summarise(timeline).points)}


def phase(name, start, end, stage=None, pid=1, **extra):
    times = {"start": T0 + start, "end": T0 + end, "dur_s": end - start}
    place = {"stage_id": stage, "replica_id": 0, "pid": pid, "role": "worker"}
    return {"name": name, **times, **place, "extra": extra}


def server(compile_s=20):
    """A server whose two stages start in turn, in a file that still holds an earlier run."""
    ready = 40 + compile_s
    phases = [
        phase("boot", -500, -450, 0, pid=7),
        phase("weights", -490, -480, 0, pid=7),
        phase("everything", 0, ready + 30),
        phase("lock_wait", 1, 1.00001, 0),
        phase("launch", 1.001, ready, 0),
        phase("entered", 11, 11, 0, pid=2),
        phase("boot", 11.01, ready + 0.4, 0, pid=2),
        phase("weights", 12, 15, 0, pid=2),
        phase("graphs", 39, ready - 1, 0, pid=2),
        phase("compile", 40, ready - 3, 0, pid=2),
        phase("lock_wait", ready + 0.1, ready + 0.10001, 1),
        phase("launch", ready + 0.2, ready + 28.2, 1),
        phase("entered", ready + 12.2, ready + 12.2, 1, pid=3),
        phase("boot", ready + 12.21, ready + 28.5, 1, pid=3),
        phase("weights", ready + 13, ready + 27, 1, pid=3),
    ]
    return {"schema": 1, "t0": T0, "t_end": T0 + ready + 30, "phases": phases}


def saved(path, document):
    path.write_text(json.dumps(document, indent=2))
    return path


def record(folder, program, python=sys.executable, before=(), **env):
    """Run a program that records into `folder`, without the launcher."""
    script = folder.parent / "program.py"
    script.write_text("import os, sys, time\nimport outrider\n" + textwrap.dedent(program))
    env |= {"OUTRIDER_TRACE": str(folder), "PYTHONPATH": str(Path(outrider.__file__).parents[1])}
    return subprocess.run(
        [*before, python, script], env=os.environ | env, capture_output=True, text=True, timeout=120
    )
