"""Finds many patterns in a whole buffer at once, with Hyperscan."""

import re
import threading
from collections import defaultdict
from collections.abc import Mapping

import hyperscan

_GROUP_NAME = re.compile(r"\(\?P<\w+>")
_OPEN_END = re.compile(r"(?<!\\)([+*])\??(?=(?:\)\??)*$)")


class Scanner:
    """A compiled set of patterns. Threads may share it."""

    def __init__(self, compiled: bytes) -> None:
        self._database = hyperscan.loadb(compiled, hyperscan.HS_MODE_BLOCK)
        self._database.scratch = hyperscan.Scratch(self._database)
        self._lock = threading.Lock()

    def scan(self, data: bytes, start: int = 0, end: int | None = None) -> dict[int, list[int]]:
        """For each pattern that matches, the position of the last byte of each match."""
        found: dict[int, list[int]] = defaultdict(list)
        base = start - 1

        def note(pattern: int, _start: int, stop: int, _flags: int, _context: object) -> None:
            found[pattern].append(base + stop)

        with self._lock:
            self._database.scan(memoryview(data)[start:end], match_event_handler=note)  # type: ignore[type-var]
        return found


def compile_patterns(patterns: Mapping[int, str]) -> bytes:
    """Raises `ValueError` for a pattern that Hyperscan does not accept."""
    database = hyperscan.Database()
    try:
        database.compile([_shortest(p).encode() for p in patterns.values()], list(patterns))
    except hyperscan.error as error:
        raise ValueError(str(error)) from error
    return bytes(hyperscan.dumpb(database))


def _shortest(pattern: str) -> str:
    """Hyperscan reports every end of a match, so a closing `\\S+` would report each byte."""
    plain = _GROUP_NAME.sub("(?:", pattern)
    return _OPEN_END.sub(lambda found: "" if found[1] == "+" else "?", plain)
