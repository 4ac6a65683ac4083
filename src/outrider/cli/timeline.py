"""`outrider timeline`: where the time went."""

import argparse
import gc
import json
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from outrider.errors import OutriderError
from outrider.record.reader import is_run
from outrider.record.store import find_run, runs_folder
from outrider.timeline.analysis import Timeline
from outrider.timeline.compare import TOLERANCE, Comparison, compare
from outrider.timeline.headline import summarise
from outrider.timeline.sources import load
from outrider.timeline.trace import Trace

EXAMPLE = "outrider timeline runs/today --against runs/base --fail-on-regression"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        metavar="PATH",
        help="a run, traces, logs or - (default: the latest run)",
    )
    add("--all", action="store_true", help="show every phase, however short")
    add(
        "--until",
        metavar="NAME",
        help="stop at the last phase or mark of this name, such as `ready`",
    )
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print every figure as JSON")
    form("--export", choices=("perfetto", "phases"), help="print the spans in this format")
    add("--html", metavar="FILE", type=Path, help="also write one offline page")
    add = parser.add_argument_group("comparing").add_argument
    add("--against", metavar="BASE", help="compare with this run, trace or log")
    add("--fail-on-regression", action="store_true", help="exit with 1 if anything got slower")
    add(
        "--tolerance",
        metavar="PERCENT",
        type=amount,
        help=f"how much slower a phase may get (default: {TOLERANCE:g})",
    )
    add(
        "--noise",
        metavar="SECONDS",
        type=amount,
        help="ignore smaller changes (default: 1%% of the baseline, and at least 0.05)",
    )


def amount(text: str) -> float:
    value = float(text.rstrip("%s"))
    if not 0 <= value < float("inf"):
        raise ValueError
    return value


def main(arguments: argparse.Namespace) -> int:
    _check(arguments)
    gc.disable()  # Millions of spans live until the exit, and need not be freed even then.
    with ExitStack() as stack:
        paths = [_resolve(name, stack) for name in arguments.paths] or [find_run(None).path]
        trace = _load(paths, arguments.until)
        if arguments.export:
            from outrider.report import export

            write = export.perfetto if arguments.export == "perfetto" else export.phases
            sys.stdout.writelines(write(trace))
            if not arguments.html:
                return 0
        timeline, comparison = Timeline(trace), None
        if arguments.against is not None:
            base = Timeline(_load([_resolve(arguments.against, stack)], arguments.until))
            tolerance = TOLERANCE if arguments.tolerance is None else arguments.tolerance
            comparison = compare(timeline, base, tolerance, arguments.noise)
        if arguments.html:
            from outrider.diagnose import explain
            from outrider.report.html import write_page

            verdict = explain(*paths) if trace.source in ("run", "flow", "log") else None
            write_page(arguments.html, verdict, paths, timeline, comparison)
    if not arguments.export:
        _report(timeline, comparison, arguments)
    gc.freeze()
    return int(bool(arguments.fail_on_regression and comparison and comparison.regressed))


def _check(arguments: argparse.Namespace) -> None:
    judging = arguments.fail_on_regression or (arguments.tolerance, arguments.noise) != (None, None)
    if judging and arguments.against is None:
        raise OutriderError("there is nothing to compare with", "Add `--against BASE`.")
    if arguments.export and arguments.against is not None:
        raise OutriderError("--export writes one run", "Leave out --against.")


def _resolve(name: str, stack: ExitStack) -> Path:
    """A run's id becomes its folder, and a pipe a file, since a trace is looked at twice."""
    path = Path(name)
    if name == "-" or path.is_fifo():
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "stdin")
        with copy.open("wb") as file:
            source = sys.stdin.buffer if name == "-" else stack.enter_context(path.open("rb"))
            shutil.copyfileobj(source, file)
        return copy
    return runs_folder() / name if not path.exists() and is_run(runs_folder() / name) else path


def _load(paths: list[Path], until: str | None) -> Trace:
    trace = load(paths)
    if until is not None:
        trace.cut_at(until)
    return trace


def _report(
    timeline: Timeline, comparison: Comparison | None, arguments: argparse.Namespace
) -> None:
    if arguments.json:
        headline = summarise(timeline)
        figures = timeline.to_json() | {"notes": headline.notes}
        figures["findings"] = [asdict(point) for point in headline.points]
        figures["against"] = comparison and comparison.to_json()
        print(json.dumps(figures))
        return
    from outrider.report import text, waterfall

    colour, width = text.screen(sys.stdout)
    blocks = (sys.stdout.encoding or "").lower().startswith("utf")
    options = {"colour": colour, "blocks": blocks, "everything": arguments.all}
    text.write(waterfall.render(timeline, comparison, width=width, **options), sys.stdout)
