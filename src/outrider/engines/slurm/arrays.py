"""Runs independent tasks as Slurm job arrays, with one poller for all of them.

The nodes must share this Python and `folder` with us. Tasks that ask for the same resources go
into one array. A requeued task starts again, and its future stays open.
"""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from outrider.engines.base import CLOSED, Ended, Engine, Task
from outrider.engines.slurm import commands
from outrider.engines.slurm.commands import SlurmError

MOST_QUEUED = 1000  # Slurm's default MaxArraySize is 1,001.
TICK_S = 0.1
SLOWEST_POLL_S = 15
LATE_FILE_S = 75  # NFS may hide a new file for a minute.
CLOSE_WAIT_S = 90
# What sbatch says when the same request may succeed later, or in smaller arrays.
_CROWDED = ("MaxSubmit", "job submit limit", "Invalid job array", "temporarily", "timed out")


@dataclass(eq=False)
class _Entry:
    task: Task
    future: Future[Ended]
    job: str = ""
    result: Ended | None = None
    """The task's own report."""
    over_since: float | None = None


class SlurmEngine(Engine):
    def __init__(self, options: Sequence[str] = (), folder: str | Path = ".") -> None:
        commands.call("sbatch", "--version")
        self._options = list(options)
        self._folder = Path(tempfile.mkdtemp(prefix=".outrider-", dir=folder)).absolute()
        self._name = f"outrider-{os.urandom(6).hex()}"
        self._waiting: deque[_Entry] = deque()
        self._queued: dict[str, _Entry] = {}  # By the stem of the task's files.
        self._batches = 0
        self._array_size = MOST_QUEUED
        self._next_submit = self._last_poll = self._last_news = 0.0
        self._closing = threading.Event()
        # Cancels our jobs when its input ends, as it does even if we are killed.
        self._canceller = subprocess.Popen(
            ["sh", "-c", 'read _; scancel --name="$1"; rm -rf "$2"', "-", self._name, self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._thread = threading.Thread(target=self._work, name="outrider-slurm", daemon=True)
        self._thread.start()

    def submit(self, tasks: Sequence[Task]) -> list[Future[Ended]]:
        entries = [_Entry(task, Future()) for task in tasks]
        self._waiting.extend(entries)
        return [entry.future for entry in entries]

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        self._thread.join()
        self._canceller.communicate()
        deadline = time.monotonic() + CLOSE_WAIT_S
        with suppress(SlurmError):
            while self._queued and time.monotonic() < deadline:
                if all(state.ended() for state in commands.queue(f"--name={self._name}").values()):
                    break
                time.sleep(0.5)
        shutil.rmtree(self._folder, ignore_errors=True)
        for entry in (*self._queued.values(), *self._waiting):
            _finish(entry, CLOSED)

    def _work(self) -> None:
        while not self._closing.wait(TICK_S):
            self._submit_waiting()
            if not self._queued:
                continue
            with suppress(SlurmError, OSError):  # A controller or file server may be back soon.
                self._read_reports()
                # The longer nothing has happened, the less often the controller is asked.
                now = time.monotonic()
                if now - self._last_poll > min(1 + (now - self._last_news) / 10, SLOWEST_POLL_S):
                    self._last_poll = now
                    self._poll()

    def _submit_waiting(self) -> None:
        room = min(MOST_QUEUED - len(self._queued), self._array_size, len(self._waiting))
        topping_up = room < min(len(self._waiting), self._array_size // 4)
        if time.monotonic() < self._next_submit or topping_up:
            return
        arrays: dict[tuple[str, ...], list[_Entry]] = {}
        for entry in (self._waiting.popleft() for _ in range(room)):
            if not entry.future.cancelled():
                arrays.setdefault(_request(entry.task), []).append(entry)
        for request, entries in arrays.items():
            try:
                self._submit_array(request, entries)
            except (SlurmError, OSError) as error:
                # An sbatch that timed out may have worked, and no task may run twice at once.
                for file in self._folder.glob(f"{self._batches}.*.task"):
                    file.unlink()
                cause = error.cause if isinstance(error, SlurmError) else str(error)
                if any(sign in cause for sign in _CROWDED) and (self._queued or len(entries) > 1):
                    self._waiting.extendleft(reversed(entries))
                    self._array_size = max(len(entries) // 2, 1)
                    self._next_submit = time.monotonic() + (5 if self._queued else 0)
                else:
                    for entry in entries:
                        _finish(entry, Ended(None, "not-started", cause))

    def _submit_array(self, request: Sequence[str], entries: list[_Entry]) -> None:
        self._batches += 1
        prefix = self._folder / str(self._batches)
        for index, entry in enumerate(entries):
            task = vars(entry.task) | {"argv": list(entry.task.argv), "env": dict(entry.task.env)}
            Path(f"{prefix}.{index}.task").write_text(json.dumps(task))
        element = [sys.executable, "-P", "-m", "outrider.engines.slurm.element", str(prefix)]
        job = commands.submit(
            f"#!/bin/sh\nexec {shlex.join(element)}\n",
            *request,
            *self._options,
            f"--job-name={self._name}",
            f"--array=0-{len(entries) - 1}",
            f"--output={str(prefix).replace('%', '%%')}.%a.log",
        )
        for index, entry in enumerate(entries):
            entry.job = f"{job}_{index}"
            self._queued[f"{prefix.name}.{index}"] = entry
        self._last_news = time.monotonic()

    def _read_reports(self) -> None:
        """A success needs no word from Slurm. A failure waits for it, since it may be Slurm's."""
        for name in os.listdir(self._folder):
            stem, _, suffix = name.rpartition(".")
            if suffix == "ended" and (entry := self._queued.get(stem)):
                entry.result = Ended(**json.loads((self._folder / name).read_bytes()))
                (self._folder / name).unlink()
                self._last_news = time.monotonic()
                if entry.result.status == 0:
                    self._resolve(stem, entry.result)

    def _poll(self) -> None:
        states = commands.queue(f"--name={self._name}")
        if forgotten := [e.job for e in self._queued.values() if e.job not in states]:
            states |= commands.accounted(forgotten)
        self._read_reports()
        for stem, entry in list(self._queued.items()):
            state = states.get(entry.job)
            word = state.ended() if state else Ended(None, "node", f"Slurm lost job {entry.job}")
            if entry.future.cancelled():
                commands.call("scancel", "--quiet", entry.job)
                self._resolve(stem, CLOSED)
            elif word is None:
                if state and state.state == "RUNNING" and not entry.future.running():
                    entry.future.set_running_or_notify_cancel()
            elif state and word.reason != "exited":
                self._resolve(stem, word)
            elif entry.result:
                self._resolve(stem, entry.result)
            else:
                self._await_report(stem, word)

    def _await_report(self, stem: str, word: Ended) -> None:
        """The job is over, and its report is late or was never written."""
        entry, now = self._queued[stem], time.monotonic()
        entry.over_since = entry.over_since or now
        log = self._folder / f"{stem}.log"
        said = log.read_text(errors="replace").strip()[-500:] if log.exists() else ""
        if said or word.status not in (None, 1) or now - entry.over_since > LATE_FILE_S:
            advice = f"it left no report in {self._folder}, which the nodes must share"
            detail = f"{word.detail}: {said or advice}"
            self._resolve(stem, replace(word, status=None, reason="node", detail=detail))

    def _resolve(self, stem: str, ended: Ended) -> None:
        _finish(self._queued.pop(stem), ended)
        for suffix in ("task", "log"):
            (self._folder / f"{stem}.{suffix}").unlink(missing_ok=True)


def _request(task: Task) -> tuple[str, ...]:
    """We enforce a time limit to the second; Slurm's, in minutes, lies just beyond it."""
    request = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={max(math.ceil(task.cores), 1)}"]
    if task.memory_mb:
        request.append(f"--mem={task.memory_mb}M")
    if task.time_limit_s:
        request.append(f"--time={math.ceil(task.time_limit_s / 60) + 1}")
    return tuple(request)


def _finish(entry: _Entry, ended: Ended) -> None:
    future = entry.future
    if not future.done() and (future.running() or future.set_running_or_notify_cancel()):
        future.set_result(ended)
