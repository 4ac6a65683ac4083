"""Carries one output stream of a rank to the coordinator."""

import asyncio
import fcntl
import os
import termios
import tty
from contextlib import suppress

from outrider.launch.agent.uplink import Uplink

CHUNK = 256 * 1024
BUSY_PIPE = 1 << 20
GATHER_S = 0.004


class Pump:
    """The rank writes to `theirs`: a pipe, or a terminal of the given rows and columns."""

    def __init__(self, uplink: Uplink, rank: int, stream: str, terminal: list[int] | None) -> None:
        self._uplink, self._rank, self._stream = uplink, rank, stream
        self._ours, self.theirs = os.openpty() if terminal else os.pipe()
        if terminal:
            tty.setraw(self.theirs)
            termios.tcsetwinsize(self.theirs, (terminal[0], terminal[1]))
        os.set_blocking(self._ours, False)
        self.carried = 0
        self._widened = False
        self._task = uplink.background(self._run())

    def drain(self) -> None:
        """Send what has been written so far, ahead of any later message."""
        for _ in range(BUSY_PIPE // CHUNK + 16):
            if not (data := self._read()):
                return
            self._send(data)

    async def close(self) -> None:
        self.drain()
        self._task.cancel()
        await asyncio.wait([self._task])
        os.close(self._ours)

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        while (data := self._read()) != b"":
            if data is None:
                readable.clear()
                loop.add_reader(self._ours, readable.set)
                try:
                    await readable.wait()
                finally:
                    loop.remove_reader(self._ours)
                continue
            await asyncio.shield(self._send(data))
            if len(data) < 4000 or (self._widened and len(data) < CHUNK):
                await asyncio.sleep(GATHER_S)  # One wake-up for many small writes.
            elif not self._widened:
                self._widen()

    def _widen(self) -> None:
        """Only busy pipes grow, since a user's pipes share one allowance of memory."""
        with suppress(OSError):
            fcntl.fcntl(self._ours, fcntl.F_SETPIPE_SZ, BUSY_PIPE)
            self._widened = True

    def _read(self) -> bytes | None:
        try:
            return os.read(self._ours, CHUNK)
        except BlockingIOError:
            return None
        except OSError:  # A terminal's way of saying that the last writer has gone.
            return b""

    def _send(self, data: bytes) -> asyncio.Task[None]:
        self.carried += len(data)
        return self._uplink.tell("output", rank=self._rank, stream=self._stream, data=data)
