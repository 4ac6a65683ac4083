"""One offline page to send to a colleague. It loads nothing, and runs only its own script."""

import base64
import hashlib
import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from outrider.diagnose.verdict import Verdict
from outrider.errors import OutriderError
from outrider.record.reader import Run, is_run
from outrider.report.page import sections
from outrider.report.page.drawing import drawing
from outrider.report.page.markup import Markup, join, tag
from outrider.report.text import title
from outrider.timeline.analysis import Timeline
from outrider.timeline.compare import Comparison
from outrider.timeline.headline import summarise
from outrider.timeline.sources import load
from outrider.timeline.trace import Interval

_OPENING = "<!doctype html>"
_SCRIPTS = ("view.js", "spans.js", "plots.js", "input.js")


def write_page(
    file: Path,
    verdict: Verdict | None,
    paths: Sequence[Path],
    timeline: Timeline | None = None,
    comparison: Comparison | None = None,
) -> None:
    """`paths` are what was read. Without a `timeline`, one is made if they hold any times."""
    file, paths = Path(file), [Path(path) for path in paths]
    _spare(file)
    if timeline is None and all(path.is_file() or path.is_dir() for path in paths):
        with suppress(OutriderError):
            timeline = Timeline(load(paths))
    traced = timeline and timeline.trace.source in ("phases", "chrome", "recording")
    if (
        traced
        and verdict
        and verdict.outcome == "unknown"
        and not any(f.evidence for f in verdict.findings)
    ):
        verdict = None  # A trace says nothing of how the job ended.
    run = Run(paths[0]) if paths and is_run(paths[0]) else None
    stalls = run.of_type("stall") if run else []
    drawn = timeline if timeline and timeline.rows else None
    # The verdict on a log has said all that its timeline could.
    headline = summarise(timeline) if timeline and timeline.trace.source != "log" else None
    subject = _subject(run, paths)
    script = "".join(_asset(name) for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = [
        tag("meta", charset="utf-8"),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title(verdict) if verdict else subject),
        tag("style", Markup(_asset("page.css"))),
    ]
    theme = tag("button", "Light / dark", id="theme") if drawn else None
    main = [
        tag("nav", tag("b", "Outrider"), tag("code", subject), theme),
        sections.summary(verdict, headline),
        sections.changes(comparison) if comparison else None,
        sections.chart(drawn) if drawn else None,
        sections.stacks(stalls[-1]) if stalls else None,
        sections.evidence(verdict, paths) if verdict else None,
        [sections.streams(drawn), sections.phases(drawn)] if drawn else None,
    ]
    scripts = []
    if drawn:
        data = json.dumps(drawing(drawn, _stalled(run, drawn)), separators=(",", ":"))
        inert = Markup(data.replace("<", "\\u003c"))
        scripts = [
            tag("script", inert, id="data", type="application/json"),
            tag("script", Markup(script)),
        ]
    page = tag("html", tag("head", head), tag("body", tag("main", main), scripts), lang="en")
    file.write_text(f"{_OPENING}\n{join(page)}\n", encoding="utf-8", errors="replace")


def _spare(file: Path) -> None:
    """`--html job.log other.log` is an easy slip, and must not cost the log."""
    if file.is_file() and file.suffix.lower() not in (".html", ".htm"):
        with file.open("rb") as existing:
            if not _OPENING.encode().startswith(existing.read(len(_OPENING))):
                raise OutriderError(
                    f"{file} exists and is not a page", "Give --html a name that ends in .html."
                )


def _subject(run: Run | None, paths: Sequence[Path]) -> str:
    if run and (command := run.header.get("command")):
        return shlex.join([Path(command[0]).name, *command[1:]])
    return ", ".join(path.absolute().name for path in paths[:5]) + ", ..." * (len(paths) > 5)


def _stalled(run: Run | None, timeline: Timeline) -> list[Interval]:
    if run is None:
        return []
    over = [event["t"] for event in run.events if event["type"] in ("resumed", "attempt")]
    return [
        (stall["since"], min([t for t in over if t > stall["t"]], default=timeline.trace.end))
        for stall in run.of_type("stall")
    ]


def _asset(name: str) -> str:
    return files("outrider.report.page").joinpath(name).read_text(encoding="utf-8")
