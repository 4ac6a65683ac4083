"""Puts events into words, and folds their repeats."""

import re
from collections import defaultdict
from collections.abc import Iterable

from outrider.diagnose.events import Event
from outrider.diagnose.verdict import Evidence, Finding, Role
from outrider.record.masking import mask

_QUOTE_LENGTH = 600
_SUMMARY_LENGTH = 90
_AFTER_THE_NOUN = re.compile(
    r" (?:about|after|at|before|by|during|for|from|in|of|on|that|to|while|with|without|lost"
    r"|\w+[^e]ed(?= (?:a[st]|by|for|in|on|after)\b|$))\b|[,:]| \(|$"
)


def quote(text: str, length: int = _QUOTE_LENGTH) -> str:
    """A log's text, fit to show. It is masked before it is cut, so no secret is half shown."""
    printable = "".join(c if c.isprintable() else " " * c.isspace() for c in text[: length + 1000])
    shown = mask(printable).strip()
    return shown if len(shown) <= length else f"{shown[: length - 4].rstrip()} ..."


def evidence(event: Event) -> Evidence:
    return Evidence(event.file, event.line, quote(event.text))


def identity(event: Event) -> object:
    """Equal for events that are the same thing happening again."""
    if event.match and event.match.signature.summary and event.specific:
        return event.match.signature.number
    text = (
        f"{event.thrown.name.rpartition('.')[2]} {event.thrown.message}"
        if event.thrown
        else event.text
    )
    return re.sub(r"0x\w+|'[^']*'|\S*/\S*|\d+", "", text[:200])[:48]


def grouped(events: Iterable[Event]) -> list[list[Event]]:
    groups: dict[object, list[Event]] = defaultdict(list)
    for event in events:
        groups[identity(event)].append(event)
    return list(groups.values())


def describe(group: list[Event], role: Role) -> Finding:
    """One finding for an event and its repeats."""
    event = group[0]
    count = sum(repeat.count for repeat in group)
    summary = _summary(event)
    if role == "survived" and count > 1:
        summary = _counted(
            summary,
            count,
            is_noun=event.role not in ("error", "echo", "stuck", "wrapper", "fatal")
            and event.specific,
        )
    echo = event.echoes
    ranks = (
        []
        if (echo or event.role == "wrapper") and role == "cause"
        else sorted({r for repeat in group for r in repeat.ranks})
    )
    return Finding(
        event.kind, role, summary, _advice(event), count, ranks, [evidence(event)], echo=echo
    )


def _filled(event: Event, template: str) -> str:
    if event.match is None:
        return ""
    values = {name: quote(value, 120) for name, value in event.match.values.items()}
    masked = mask(event.text)
    if masked != event.text:  # A group may have captured a secret without the name that marks it.
        values = {name: value if value in masked else "..." for name, value in values.items()}
    return template.format_map(values)


def _summary(event: Event) -> str:
    thrown, place = event.thrown, ""
    if event.place and (event.role == "error" or not thrown):
        place = f" at {event.place}"
    elif thrown and thrown.call and event.role == "error" and event.kind in ("service", "code"):
        place = f" in {thrown.call}"
    if event.match and event.match.signature.summary:
        return _filled(event, event.match.signature.summary) + quote(f",{place}" * bool(place))
    if thrown is None:
        return quote(event.text, _SUMMARY_LENGTH)
    name = quote(thrown.name.rpartition(".")[2] + place)
    return f"{name}: {quote(thrown.message, _SUMMARY_LENGTH)}" if thrown.message else name


def _advice(event: Event) -> str:
    if event.match and event.match.signature.advice:
        return _filled(event, event.match.signature.advice)
    if event.place:
        return f"start at {quote(event.place)}, the last line of your own code in the traceback"
    if event.stacked:
        return f"follow the stack from line {event.first} to the call that you make"
    return "read the lines around it, and run that step alone with the same input"


def _counted(summary: str, count: int, *, is_noun: bool) -> str:
    """`12 heartbeat time-outs`, `6 workers killed at shutdown`, or a clause and `3 times`."""
    end = _AFTER_THE_NOUN.search(summary)
    head = summary[: end.start()] if end else summary
    if (
        not is_noun
        or re.match(r"(an?|the|no) ", head)
        or not re.search(r"[a-z][a-rt-z]$|ss$", head)
    ):
        return f"{summary}, {count:,} times"
    plural = re.sub(r"(?<=[^aeiou])y$", "ie", head) + (
        "es" if re.search(r"(s|x|[cs]h)$", head) else "s"
    )
    return f"{count:,} {plural}{summary[len(head) :]}"
