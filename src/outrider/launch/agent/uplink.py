"""What an agent sends to the coordinator unasked."""

import asyncio
import os
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from outrider.launch.tasks import Tasks
from outrider.launch.wire import Channel

FILE_CHUNK = 1 << 20


class Uplink:
    """Messages leave in the order given. A dead channel drops them: `serve` notices it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._tasks = Tasks()

    def background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self._tasks.start(work)

    def tell(self, op: str, **fields: object) -> asyncio.Task[None]:
        """Await the result to wait while the coordinator is far behind."""
        return self.background(self._send({"op": op, **fields}))

    async def ship(self, folder: str, to: str) -> None:
        """Move a folder's files into the run folder, which this node may not be able to see."""
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                with path.open("rb") as file:
                    while data := file.read(FILE_CHUNK):
                        await self.tell("file", name=f"{to}/{path.relative_to(folder)}", data=data)
                os.unlink(path)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._channel.close()

    async def _send(self, message: dict[str, object]) -> None:
        with suppress(ConnectionError):
            await self._channel.send(message)
