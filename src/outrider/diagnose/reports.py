"""Reads a workflow engine's report of a failed task."""

import re

from outrider.diagnose.events import Event
from outrider.diagnose.library import Library
from outrider.logs.blocks import Block
from outrider.logs.prefixes import peel
from outrider.logs.windows import Window

_SAYS_NOTHING = re.compile(r"\W*$|\s*\(empty\)|\s*(INFO|WARN)|\s*Execution halted")


def apply_block(
    file: str, window: Window, block: Block, events: list[Event], library: Library
) -> list[Event]:
    """A script's lines are no events. A failed task's output holds the cause, in any words."""
    start, end = window.offset + block.start, window.offset + block.end
    inside = [event for event in events if start <= event.end and event.start < end]
    if block.content == "script":
        return [event for event in events if not start <= event.start < end]
    for event in inside:
        event.quoted = True
    if any(event.role in ("error", "fatal", "wrapper", "echo", "hint") for event in inside):
        return events
    lines = (
        window.after(block.start - 1, 1)
        if block.content == "reason"
        else window.before(block.end + 1, 8)
    )
    for at, text in lines:
        if block.start <= at < block.end and not _SAYS_NOTHING.match(text):
            message, line, place = peel(text).message.strip(), window.number(at), window.offset + at
            match = library.classify(message)
            if match and match.role not in ("error", "hint"):
                continue
            role = "error" if block.content == "reason" else "hint"
            event = Event(file, line, message, role, match, place, place, line, line, quoted=True)
            return sorted([*events, event], key=lambda event: event.line)
    return events
