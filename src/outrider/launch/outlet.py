"""Writes to our own standard output or error without ever making the job wait for the reader."""

import os
import select
import tempfile
import threading
from collections import deque
from contextlib import suppress
from typing import IO

IN_MEMORY = 2 << 20
CHUNK = 256 * 1024


class Outlet:
    """A backlog goes to a temporary file. A terminal that is far behind skips ahead instead."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.is_terminal = os.isatty(descriptor)
        self._queue: deque[bytes] = deque()
        self._queued = self._skipped = 0
        self._spill: IO[bytes] | None = None
        self._spill_read = self._spill_size = 0
        self._closed = self._broken = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def write(self, data: bytes, *, essential: bool = False) -> None:
        with self._changed:
            if self._broken:
                return
            if self._skipped and (essential or self._queued < IN_MEMORY // 2):
                note = f"\noutrider: skipped {self._skipped / 1e6:.1f} MB here; the record has it\n"
                data, self._skipped = note.encode() + data, 0
            if not self._spill_size and (
                essential or (self._queued < IN_MEMORY and not self._skipped)
            ):
                self._queue.append(data)
                self._queued += len(data)
            elif self.is_terminal or not self._put_aside(data):
                self._skipped += len(data)
            self._changed.notify()

    def close(self) -> None:
        """Wait until the reader has taken everything, or has gone."""
        self.write(b"", essential=True)
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _put_aside(self, data: bytes) -> bool:
        with suppress(OSError):
            self._spill = self._spill or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            if os.pwrite(self._spill.fileno(), data, self._spill_size) == len(data):
                self._spill_size += len(data)
                return True
        return False

    def _next(self) -> bytes | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._spill_size or self._closed)
            if self._queue:
                self._queued -= len(self._queue[0])
                return self._queue.popleft()
            if not (self._spill and self._spill_size):
                return None
            size = min(CHUNK, self._spill_size - self._spill_read)
            data = os.pread(self._spill.fileno(), size, self._spill_read)
            self._spill_read += size
            if self._spill_read == self._spill_size:
                self._spill_read = self._spill_size = self._spill.truncate(0)
            return data

    def _run(self) -> None:
        try:
            while (data := self._next()) is not None:
                rest = memoryview(data)
                while rest:
                    try:
                        rest = rest[os.write(self.descriptor, rest) :]
                    except BlockingIOError:  # Some rank has made the shared terminal non-blocking.
                        select.select([], [self.descriptor], [])
        except OSError:
            self._broken = True
