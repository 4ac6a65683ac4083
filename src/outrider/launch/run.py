"""Runs a job on a fleet, for the command line and for the libraries alike."""

import asyncio
import os
import signal
import termios
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from outrider.diagnose.verdict import Verdict
from outrider.launch.console import Console
from outrider.launch.coordinator import Coordinator
from outrider.launch.fleet import Fleet
from outrider.launch.job import Job
from outrider.record.writer import Recorder

HANDLED = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


@dataclass
class Result:
    status: int
    verdict: Verdict
    path: Path


def run_job(job: Job, fleet: Fleet, *, output: bool = True) -> Result:
    """With `output`, show the ranks' output and the verdict. Signals need the main thread."""
    with ExitStack() as cleanup:
        recorder = Recorder(
            "run", ["outrider", *job.argv], Path(job.run_dir) if job.run_dir else None
        )
        cleanup.callback(recorder.close)
        console = None
        if output:
            with suppress(termios.error):  # A rank that dies at a prompt leaves the terminal raw.
                if _owns_terminal():
                    cleanup.callback(_restore_terminal, termios.tcgetattr(0))
            console = Console(
                fold=job.fold, prompting_rank=job.stdin_rank if os.isatty(0) else None
            )
            cleanup.callback(console.close)

        async def coordinate() -> tuple[int, Verdict]:
            coordinator = Coordinator(job, fleet, recorder, console)
            if threading.current_thread() is threading.main_thread():
                _handle_signals(coordinator, job)
            status, verdict = await coordinator.run()
            if verdict.cause:
                verdict.notes.append(f"Record: {recorder.path}")
            coordinator.show(verdict)
            return status, verdict

        return Result(*asyncio.run(coordinate()), recorder.path)


def _handle_signals(coordinator: Coordinator, job: Job) -> None:
    loop = asyncio.get_running_loop()
    numbers = {*HANDLED, job.preemption_signal or signal.SIGTERM}
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` means what it says.
        numbers.add(signal.SIGHUP)
    for number in numbers:
        loop.add_signal_handler(number, coordinator.on_signal, number)
    if not job.placement.distributed:
        loop.add_signal_handler(signal.SIGTSTP, coordinator.pause)


def _owns_terminal() -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False


def _restore_terminal(modes: list[object]) -> None:
    with suppress(termios.error):
        if _owns_terminal():
            termios.tcsetattr(0, termios.TCSANOW, modes)  # type: ignore[arg-type]
