"""One process on each node of the allocation that we are in, as a step of its job."""

import os
import re
import signal
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from subprocess import PIPE, TimeoutExpired

from outrider.engines.base import Ended, Gang
from outrider.engines.process import Process
from outrider.engines.slurm import commands

# These would give the one task on each node only one task's share of its GPUs.
_PER_TASK = ("SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND")
_LABELLED = re.compile(r" *(\d+): (.*)")
_TASK_ENDED = re.compile(r"srun: error: (\S+): tasks? ([\d,-]+): (.*)")


class SlurmGang(Gang):
    engine = "Slurm"
    index_variable = "SLURM_PROCID"

    def __init__(self, size: int) -> None:
        self.size = size
        self._srun: Process | None = None

    def _command(self, module: str) -> list[str]:
        """The step takes all of each node's share, however the job divided it into tasks."""
        options = [f"--nodes={self.size}", f"--ntasks={self.size}", "--ntasks-per-node=1"]
        options += ["--whole", "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL"]
        options += ["--kill-on-bad-exit=0", "--wait=0", "--label", "--job-name=outrider"]
        if per_task := os.environ.get("SLURM_GPUS_PER_TASK"):
            kind, colon, count = per_task.rpartition(":")
            tasks = min(map(int, re.findall(r"(?<![x\d])\d+", os.environ["SLURM_TASKS_PER_NODE"])))
            options.append(f"--gpus-per-node={kind}{colon}{int(count) * tasks}")
        return ["srun", *options, sys.executable, "-P", "-m", module]

    def place(self, module: str, env: Mapping[str, str]) -> list[Future[Ended]]:
        futures: list[Future[Ended]] = [Future() for _ in range(self.size)]
        inherited = {name: value for name, value in os.environ.items() if name not in _PER_TASK}
        self._srun = Process(self._command(module), {**inherited, **env}, stderr=PIPE)
        self._reader = threading.Thread(target=_follow, args=(self._srun, futures), daemon=True)
        self._reader.start()
        return futures

    def release(self) -> None:
        if srun := self._srun:
            self._srun = None
            if srun.popen.poll() is None:
                srun.signal(signal.SIGTERM)  # On this, srun ends its step.
            try:
                srun.popen.wait(3)
            except TimeoutExpired:
                srun.signal(signal.SIGKILL)
            srun.release()
            self._reader.join()

    def word(self) -> Ended | None:
        return commands.own_ending()


def _follow(srun: Process, futures: list[Future[Ended]]) -> None:
    """Resolve each task's future as srun reports its end, with the last thing that it said."""
    said: dict[int, str] = {}
    complaints: list[str] = []
    with srun.popen.stderr or open(os.devnull, "rb") as stream:
        for raw in stream:
            line = raw.decode(errors="replace").rstrip()
            if match := _LABELLED.fullmatch(line):
                said[int(match[1])] = match[2]
            elif match := _TASK_ENDED.fullmatch(line):
                for task in _expand(match[2]):
                    if not futures[task].done():
                        detail = said.get(task) or f"srun says: {match[3]}"
                        futures[task].set_result(Ended(1, "exited", detail, match[1]))
            elif "cpu binding" not in line:
                complaints = [*complaints[-2:], line]
    status = srun.popen.wait()
    for future in futures:
        if not future.done():
            future.set_result(Ended(status, "exited", "; ".join(complaints)))


def _expand(ranges: str) -> list[int]:
    spans = [part.split("-") for part in ranges.split(",")]
    return [task for span in spans for task in range(int(span[0]), int(span[-1]) + 1)]
