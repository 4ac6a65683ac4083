"""Hands tasks to an engine, in batches where each submission is costly."""

import asyncio
import os
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from outrider.engines.base import Ended, Engine, Task
from outrider.flow.place import Place

# How many jobs are staged ahead: enough to keep the engine busy, few enough to bound the disk.
LOCAL_WINDOW_PER_CORE = 16
CLUSTER_WINDOW = 4000
GATHER_S = 0.1


class Dispatch:
    def __init__(self, engine: Engine, local: bool) -> None:
        self._engine = engine
        self._local = local
        self._batch: list[tuple[Task, str, asyncio.Future[tuple[Ended, float]]]] = []
        self._submitted: dict[Future[Ended], str] = {}
        self.window = LOCAL_WINDOW_PER_CORE * (os.cpu_count() or 1) if local else CLUSTER_WINDOW

    async def run(self, task: Task, place: Place) -> tuple[Ended, float]:
        """How the task ended, and when we learned that, by `time.monotonic`."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[tuple[Ended, float]] = loop.create_future()
        self._batch.append((task, place.step, answer))
        if self._local:
            self._flush()
        elif len(self._batch) == 1:
            loop.call_later(GATHER_S, self._flush)
        return await answer

    def running(self) -> list[str]:
        """The step of each task that has started."""
        return [step for future, step in self._submitted.items() if future.running()]

    def _flush(self) -> None:
        batch, self._batch = [waiting for waiting in self._batch if not waiting[2].done()], []
        try:
            futures = self._engine.submit([task for task, _, _ in batch])
        except Exception as error:
            for _, _, answer in batch:
                answer.set_exception(error)
            return
        for future, (_, step, answer) in zip(futures, batch, strict=True):
            self._submitted[future] = step
            future.add_done_callback(partial(self._relay, answer))

    def _relay(self, answer: asyncio.Future[tuple[Ended, float]], future: Future[Ended]) -> None:
        """Called on the engine's thread."""
        seen = time.monotonic()

        def resolve() -> None:
            del self._submitted[future]
            if not answer.done():
                answer.set_result((future.result(), seen))

        with suppress(RuntimeError):  # The run was interrupted, and its loop is closed.
            answer.get_loop().call_soon_threadsafe(resolve)
