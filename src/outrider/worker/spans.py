"""`outrider.phase` and `outrider.mark`: a job says what it is doing.

A phase costs about a microsecond, so its two methods spell out what they could have called.
"""

from __future__ import annotations

import os
from _thread import get_ident
from sys import modules
from time import time

from outrider.worker.spanfile import END, LABEL, TRACK, SpanFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    from outrider.worker.spanfile import Slot

    Function = TypeVar("Function", bound=Callable[..., Any])

file = SpanFile()


def _after_fork() -> None:
    global file
    file = SpanFile()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class phase:
    """Time a block (`with phase("load"):`) or every call of a function (`@phase("load")`).

    Keywords are kept with the phase. `wait=True` says that it only waits for something else.
    """

    __slots__ = ("_extra", "_file", "_name", "_open")

    def __init__(self, name: str, /, **extra: object) -> None:
        self._name = name
        self._extra = extra
        self._open: list[Slot] = []

    def __enter__(self) -> None:
        self._file = own = file
        if own.off:
            return
        try:
            slot = own.free.pop()
        except IndexError:
            if (fresh := own.slot()) is None:
                return
            slot = fresh
        page, at = slot
        if self._extra or (label := own.labels.get(self._name)) is None:
            label = own.label(self._name, self._extra)
        page[at + LABEL] = label
        page[at + TRACK] = _track() if "asyncio" in modules else get_ident()
        self._open.append(slot)
        page[at] = time()

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        slots = self._open
        if slots and self._file is file:  # What was open at a fork is the parent's to close.
            page, at = slots.pop() if len(slots) == 1 else self._innermost()
            if kind is not None and issubclass(kind, Exception):
                page[at + LABEL] *= -1
            page[at + END] = time()

    def _innermost(self) -> Slot:
        """This thread's or task's entry, where one object has been entered several times."""
        track, slots = _track(), self._open[::-1]
        slot = next((s for s in slots if s[0][s[1] + TRACK] == track), slots[0])
        self._open.remove(slot)
        return slot

    def __call__(self, function: Function) -> Function:
        from outrider.worker.decorate import within

        if callable(self._name):
            raise TypeError('phase needs a name: write @outrider.phase("name")')
        return within(lambda: phase(self._name, **self._extra), function)


def mark(name: str, /, **extra: object) -> None:
    """Note that something has just happened."""
    if not file.off:
        now = time()
        note(name, now, now, **extra)


def note(name: str, start: float, end: float, /, **extra: object) -> None:
    """Note a finished interval, in seconds since 1970."""
    if slot := file.slot():
        page, at = slot
        page[at + LABEL] = (not extra and file.labels.get(name)) or file.label(name, extra)
        page[at + TRACK] = _track()
        page[at + END] = end
        page[at] = start


def _track() -> int:
    """A number for the running thread, or a negative one for the running asyncio task."""
    try:
        asyncio = modules["asyncio"]
        if asyncio._get_running_loop() and (task := asyncio.current_task()):
            return -id(task)
    except (KeyError, AttributeError):  # It is not imported, or only half so.
        pass
    return get_ident()
