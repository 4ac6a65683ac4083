"""A verdict as about ten lines for a terminal."""

import os
import re
import shutil
import textwrap
from typing import TextIO

from outrider.diagnose.verdict import Evidence, Finding, Verdict
from outrider.record.duration import duration
from outrider.record.masking import mask
from outrider.record.ranks import name_ranks

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))"
_COLOURS = {
    "failed": "1;31",
    "hung": "1;33",
    "succeeded": "1;32",
    "running": "1;36",
    "unknown": "1",
}
_NO_CAUSE = {
    "failed": "the output does not say why",
    "hung": "the output does not say why",
    "unknown": "nothing shows that the job failed, or that it finished",
}
_SECTIONS = (("also-failed", "Also failed", 2), ("survived", "Survived", 3), ("slow", "Slow", 3))
_LABEL_WIDTH = 14
_PIPE_WIDTH = 160


def clean(text: str) -> str:
    """Make a job's text safe to print on one line: no control characters, no secrets."""
    text = re.sub(r"[\t\r\n]", " ", re.sub(_ESCAPE, "", text))
    return mask(text if text.isprintable() else "".join(filter(str.isprintable, text)))


def show(verdict: Verdict, stream: TextIO) -> None:
    colour, width = screen(stream)
    write(render(verdict, colour=colour, width=width), stream)


def screen(stream: TextIO) -> tuple[bool, int]:
    """Whether to use colour on a stream, and how wide to write."""
    terminal = stream.isatty()
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    sized = terminal or "COLUMNS" in os.environ
    return colour, shutil.get_terminal_size((100, 24)).columns if sized else _PIPE_WIDTH


def write(text: str, stream: TextIO) -> None:
    """Print, whatever characters the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)


def render(verdict: Verdict, *, colour: bool, width: int) -> str:
    """Quotes are cut to `width`; our own sentences wrap, so that no advice is lost."""
    width = max(width, 30)

    def paint(line: str, word: str, code: str) -> str:
        return line.replace(word, f"\x1b[{code}m{word}\x1b[0m", 1) if colour and word else line

    def wrap(lead: str, text: str, indent: int) -> list[str]:
        return textwrap.wrap(
            lead + clean(text),
            width,
            subsequent_indent=" " * indent,
            break_on_hyphens=False,
            break_long_words=False,
        )

    cause, word = verdict.cause, verdict.outcome.upper()
    lines = wrap("", title(verdict), 2)
    lines[0] = paint(lines[0], word, _COLOURS[verdict.outcome])
    place = _Places(verdict)
    if cause:
        for evidence in cause.evidence[:3]:
            quote = _cut(f"  {place(evidence)}  {clean(evidence.text).strip()}", width)
            lines.append(paint(quote, place(evidence), "36"))
        if cause.advice:
            first, *rest = wrap("  Do: ", _sentence(cause.advice), 6)
            lines += [paint(first, "Do:", "1"), *rest]
    for role, label, limit in _SECTIONS:
        findings = [finding for finding in verdict.findings if finding.role == role]
        for index, finding in enumerate(findings[:limit]):
            text = _entry(finding, place)
            if index == limit - 1 and len(findings) > limit:
                text += f"; {len(findings) - limit} more in --json"
            lead = ("" if index else label).ljust(_LABEL_WIDTH)
            first, *rest = wrap(lead, text, _LABEL_WIDTH + 2)
            lines += [paint(first, lead.strip(), "1"), *rest]
            if role == "slow" and not index and not cause and finding.advice:
                lines += wrap(
                    " " * _LABEL_WIDTH + "Do: ", _sentence(finding.advice), _LABEL_WIDTH + 4
                )
    for note in verdict.notes:
        lines += wrap("", note, 2)
    return "\n".join(lines)


def title(verdict: Verdict) -> str:
    cause, text = verdict.cause, verdict.outcome.upper()
    if verdict.trace:
        seconds = verdict.seconds or 0
        return f"TRACE of {f'{seconds:.1f}s' if 1 <= seconds < 600 else duration(seconds)}"
    if verdict.seconds is not None:
        joint = {"succeeded": "in", "running": "for"}.get(verdict.outcome, "after")
        text += f" {joint} {duration(verdict.seconds)}"
    if cause is None:
        return f"{text}: {_NO_CAUSE[verdict.outcome]}" if verdict.outcome in _NO_CAUSE else text
    text += f": {cause.summary}" if cause.certain else f", cause not certain: {cause.summary}"
    if cause.ranks and not re.search(r"\branks? \d", cause.summary):
        text += f" ({name_ranks(cause.ranks)})"
    return text


class _Places:
    """Writes `file:line`, with the file's folder only where it is short or tells files apart."""

    def __init__(self, verdict: Verdict) -> None:
        findings = [*verdict.findings, *filter(None, [verdict.cause])]
        self.files = {evidence.file for finding in findings for evidence in finding.evidence}

    def __call__(self, evidence: Evidence) -> str:
        name = evidence.file
        if len(name) > 24:
            parts = name.split(os.sep)
            endings = (os.sep.join(parts[-count:]) for count in range(1, len(parts)))
            name = next((ending for ending in endings if self._is_unique(ending)), name)
        return clean(f"{name}:{evidence.line}" if evidence.line else name)

    def _is_unique(self, ending: str) -> bool:
        return sum(file.endswith(os.sep + ending) for file in self.files) == 1


def _entry(finding: Finding, place: _Places) -> str:
    where = place(finding.evidence[0]) if finding.evidence else ""
    if finding.role == "also-failed":
        return f"{where}  {finding.summary}".strip()
    if finding.role == "slow" or not where:
        return finding.summary
    return f"{finding.summary} ({'first at ' * (finding.count > 1)}{where})"


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 4].rstrip()} ..."
