"""Reads a workflow engine's report of a failed task."""

import re

from outrider.diagnose.events import Event
from outrider.diagnose.library import Library
from outrider.logs.blocks import Block
from outrider.logs.prefixes import peel
from outrider.logs.windows import Window

_SAYS_NOTHING = re.compile(r"\W*$|\s*\(empty\)|\s*(INFO|WARN)|\s*Execution halted")


_PREFACE_LINES = 10
_EXITED_WELL = re.compile(rb"Command exit status:\s+0\s")


def apply_block(
    file: str, window: Window, block: Block, events: list[Event], library: Library
) -> list[Event]:
    """A script's lines are no events. A failed task's output holds the cause, in any words."""
    start, end = window.offset + block.start, window.offset + block.end
    heading = window.number(block.start - 1)
    events = [e for e in events if e.line != heading or e.specific or e.thrown]
    if block.content == "script":
        return [event for event in events if not start <= event.start < end]
    inside = [event for event in events if start <= event.end and event.start < end]
    if block.content == "preface":
        for event in inside:
            event.quoted = "preface"
        return events
    if block.content == "stdout":  # Mostly progress, so only its outright errors count.
        for event in inside:
            event.quoted = "output" if event.role == "error" else None
        return events
    for event in inside:
        event.quoted = block.content
        if event.role == "hint" and event.level not in ("D", "I", "W"):
            event.role = "error" if event.kind != "code" or block.content == "reason" else "hint"
    if any(event.role in ("error", "fatal", "wrapper", "echo") for event in inside):
        return events
    if _EXITED_WELL.search(window.data, max(0, block.start - 8000), block.start):
        return events
    last = _last_words(file, window, block, library)
    return sorted([*events, last], key=lambda event: event.end) if last else events


def _last_words(file: str, window: Window, block: Block, library: Library) -> Event | None:
    reason = block.content == "reason"
    for at, text in window.after(block.start - 1, 1) if reason else window.before(block.end + 1, 8):
        if block.start <= at < block.end and not _SAYS_NOTHING.match(text):
            message, line, place = peel(text).message.strip(), window.number(at), window.offset + at
            match = library.classify(message)
            if not match or match.role in ("error", "hint"):
                role, extent = "error" if reason else "hint", (place, place, line, line)
                return Event(file, line, message, role, match, *extent, quoted=block.content)
    return None


def move_preface(events: list[Event], size: int, lines: int) -> list[Event]:
    """Put what the last preface says where it belongs in time: at the end of the log."""
    told = [event for event in events if event.quoted == "preface"]
    last = [event for event in told if told[-1].line - event.line < _PREFACE_LINES]
    for event in last:
        event.start = event.end = size - 1
        event.first = event.last = lines
        event.quoted = None
    return [event for event in events if event not in told] + last
