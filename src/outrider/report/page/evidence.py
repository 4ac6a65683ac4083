"""Each quoted line among its neighbours in the log, with the noise folded away."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from outrider.diagnose.verdict import Evidence, Finding
from outrider.errors import OutriderError
from outrider.logs.windows import Window, windows
from outrider.report.page.markup import Markup, tag
from outrider.report.text import clean

REACH = 60  # Lines to each side that the page holds.
IN_VIEW = 7  # Of those, how many are not folded. A run of repeats counts as one.
REPEATS = 3
QUOTES = 3
LONGEST_LINE = 600

_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{60,}={0,2}\s*$")

Line = tuple[int, str]
Context = tuple[list[Line], Line, list[Line]]


def contexts(findings: Sequence[Finding], paths: Sequence[Path]) -> dict[Evidence, Context]:
    """Reads each file once. A quote whose file is gone, or was a pipe, has no context."""
    wanted: dict[str, set[Evidence]] = defaultdict(set)
    for finding in findings:
        for evidence in finding.evidence[:QUOTES]:
            if evidence.line:
                wanted[evidence.file].add(evidence)
    found: dict[Evidence, Context] = {}
    for name, quotes in wanted.items():
        places = [*(path / name for path in paths if path.is_dir()), Path(name)]
        if name != "stdin" and (file := next(filter(Path.is_file, places), None)):
            # Little is shown of a file that was not asked about, such as the job's source.
            given = any(file.absolute().is_relative_to(path.absolute()) for path in paths)
            with suppress(OutriderError):
                found.update(_search(file, quotes, REACH if given else IN_VIEW))
    return found


def _search(file: Path, quotes: set[Evidence], reach: int) -> Iterator[tuple[Evidence, Context]]:
    for window in windows(file):
        first, last = window.number(window.start), window.number(window.end)
        for evidence in [quote for quote in quotes if first <= quote.line <= last]:
            if (at := _locate(window, evidence, first)) is not None:
                quotes.remove(evidence)
                before = [(window.number(p), text) for p, text in window.before(at, reach)]
                after = [(window.number(p), text) for p, text in window.after(at, reach)]
                yield evidence, (before, (evidence.line, window.text(*window.span(at))), after)
        if not quotes:
            return


def _locate(window: Window, evidence: Evidence, first: int) -> int | None:
    """A numbered line can have many parts, if a progress bar or a lost line end made it."""
    lines = window.data[window.start : window.end].split(b"\n", evidence.line - first + 1)
    start = window.start + sum(len(line) + 1 for line in lines[: evidence.line - first])
    if start >= window.end:
        return None
    quoted = max(evidence.text.split("***"), key=len).strip(" .")[:120].encode(errors="replace")
    return start + max(lines[evidence.line - first].find(quoted), 0)


def excerpt(evidence: Evidence, context: Context | None) -> Markup:
    before, line, after = context or ([], (evidence.line, evidence.text), [])
    above, below = _side(before, "earlier", -1), _side(after, "later", 1)
    name = tag("figcaption", short_path(evidence.file) + f":{evidence.line}" * bool(evidence.line))
    return tag("figure.log", name, above, _line(line, ".hit"), below)


def short_path(path: str) -> str:
    """Enough to find the file, without the folders of whoever sends the page."""
    return "/".join(Path(path).parts[-2:]) if Path(path).is_absolute() else path


def _side(lines: list[Line], word: str, order: int) -> list[Markup]:
    """`lines` run away from the quote."""
    runs: list[list[Line]] = []
    for _, group in groupby(lines, key=lambda line: re.sub(r"[\d\W]+", "", line[1])):
        alike = list(group)
        runs += [alike] if len(alike) >= REPEATS else [[line] for line in alike]
    shown = [_run(run[::order]) for run in runs]
    near, far = shown, shown[IN_VIEW:]
    if len(far) >= REPEATS:
        near = shown[:IN_VIEW]
        count = sum(map(len, runs[IN_VIEW:]))
        near.append(tag("details", tag("summary", f"{count} {word} lines"), far[::order]))
    return near[::order]


def _run(run: list[Line]) -> Markup:
    first, *rest = map(_line, run)
    if not rest:
        return first
    return tag("div", first, tag("details", tag("summary", f"{len(rest)} more like it"), rest))


def _line(line: Line, classes: str = "") -> Markup:
    number, text = line
    # The body of a private key says nothing of what it is, and its first line may be out of view.
    text = _KEY_LINE.sub("***", clean(text.expandtabs(4)))
    text = text if len(text) <= LONGEST_LINE else f"{text[:LONGEST_LINE]} ..."
    return tag(f"div.line{classes}", tag("span.number", str(number or "")), tag("code", text))
