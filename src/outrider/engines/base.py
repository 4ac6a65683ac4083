"""What engines offer: to place processes, apart or together, and to say how they ended."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal, Self

Reason = Literal[
    "exited", "not-started", "time-limit", "cancelled", "preempted", "node", "host-memory"
]


@dataclass(frozen=True)
class Task:
    """One process to place. Its paths must mean the same on the machine that runs it."""

    name: str
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    inherit_env: bool = True
    """Whether `env` adds to the engine's environment, or is the whole of it."""
    cwd: str | None = None
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    """Files for the three streams; None is the null device. `stdout` may equal `stderr`."""
    cores: float = 1
    memory_mb: int = 0
    time_limit_s: float | None = None


@dataclass(frozen=True)
class Ended:
    status: int | None
    """The exit status, -N for signal N, or None if the process never reported one."""
    reason: Reason = "exited"
    detail: str = ""
    """The engine's own words, for any reason but `exited`."""
    host: str = ""
    started: float | None = None
    ended: float | None = None


CLOSED = Ended(None, "cancelled", "the engine was closed")


class Engine(ABC):
    """Futures resolve to `Ended` on the engine's own thread, and never raise for a failed task."""

    @abstractmethod
    def submit(self, tasks: Sequence[Task]) -> list[Future[Ended]]:
        """Queue independent tasks and return at once. A future is `running()` once its task is."""

    @abstractmethod
    def close(self) -> None:
        """End every task that is queued or running, and wait for that."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Gang(ABC):
    """A number of places that are held together, each for one copy of a process."""

    engine: str
    """Its name, for messages."""
    size: int
    index_variable = "OUTRIDER_NODE"
    """The environment variable that tells each copy its place, from 0."""
    way_back: str | None = None
    """A name by which the places are known to reach this machine."""

    @abstractmethod
    def place(self, module: str, env: Mapping[str, str]) -> list[Future[Ended]]:
        """Run `python -m module` in every place. `env` shows in no arguments and no log.

        The `detail` of a copy that failed is the end of its stderr, or the engine's own words.
        """

    @abstractmethod
    def release(self) -> None:
        """End the copies that still run. The gang may then be placed again."""

    def word(self) -> Ended | None:
        """Why the engine is taking the places back, if it says that it is."""
        return None
