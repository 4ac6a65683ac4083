"""Runs tasks on this machine, in the order given, as many at once as its cores and memory hold.

A task that asks for more than the machine has runs alone. Requests are counted, not enforced.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from outrider.engines.base import CLOSED, Ended, Engine, Task
from outrider.engines.child import Child

MOST_AT_ONCE = 256  # Each holds two descriptors, and `ulimit -n` is often 1,024.


class LocalEngine(Engine):
    def __init__(self, cores: float | None = None, memory_mb: int | None = None) -> None:
        self.cores = cores or min(len(os.sched_getaffinity(0)), _container_limit("cpu"))
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.memory_mb = memory_mb or int(min(installed, _container_limit("memory"))) >> 20
        self._lock = threading.Lock()
        self._queue: deque[tuple[Task, Future[Ended]]] = deque()
        self._running: dict[Future[Ended], Child] = {}
        self._threads = ThreadPoolExecutor(MOST_AT_ONCE, "outrider-task")

    def submit(self, tasks: Sequence[Task]) -> list[Future[Ended]]:
        futures: list[Future[Ended]] = [Future() for _ in tasks]
        with self._lock:
            self._queue.extend(zip(tasks, futures, strict=True))
            self._fill()
        return futures

    def stop(self, future: Future[Ended]) -> None:
        """End one task, queued or running."""
        with self._lock:
            if child := self._running.get(future):
                child.stop()
            else:
                future.cancel()

    def close(self) -> None:
        with self._lock:
            queued, self._queue = self._queue, deque()
            for child in self._running.values():
                child.stop()
        self._threads.shutdown()
        for _, future in queued:
            if future.set_running_or_notify_cancel():
                future.set_result(CLOSED)

    def _fill(self) -> None:
        while admitted := self._admit():
            self._threads.submit(self._work, admitted)

    def _admit(self) -> tuple[Child, Future[Ended]] | None:
        while self._queue and self._fits(self._queue[0][0]):
            task, future = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                self._running[future] = child = Child(task)
                return child, future
        return None

    def _fits(self, task: Task) -> bool:
        tasks = [task, *(child.task for child in self._running.values())]
        return not self._running or (
            len(tasks) <= MOST_AT_ONCE
            and sum(t.cores for t in tasks) <= self.cores + 1e-9
            and sum(t.memory_mb for t in tasks) <= self.memory_mb
        )

    def _work(self, admitted: tuple[Child, Future[Ended]] | None) -> None:
        """Run tasks while one fits: keeping the thread saves a hand-over for each."""
        while admitted:
            child, future = admitted
            ended = child.run()
            with self._lock:
                del self._running[future]
                admitted = self._admit()
                self._fill()
            future.set_result(ended)


def _container_limit(resource: str) -> float:
    """Bytes, or cores as a quota and its period. Outside a container there is no such file."""
    try:
        amount, *period = map(int, Path(f"/sys/fs/cgroup/{resource}.max").read_text().split())
    except (OSError, ValueError):
        return math.inf
    return amount / math.prod(period)
