"""`--on slurm` outside an allocation: submit this same command as a batch job, and follow it."""

import math
import os
import re
import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from outrider.engines.slurm import commands
from outrider.engines.slurm.commands import JobState, SlurmError
from outrider.errors import OutriderError
from outrider.launch.cluster.fleet import QUEUED_VARIABLE
from outrider.launch.cluster.node import notify
from outrider.launch.job import Job

TICK_S = 0.2
SLOWEST_POLL_S = 15
LINGER_S = 20


def script(job: Job) -> str:
    """The user's options come last, and so replace ours."""
    placement = job.placement
    lines = [["--job-name=outrider"], ["--open-mode=append"], [f"--nodes={placement.nnodes or 1}"]]
    if not any(re.match(r"-[nc]|--(ntasks|cpus-per)", word) for word in placement.engine_options):
        each = math.ceil(sum(role.count or 1 for role in job.roles) / (placement.nnodes or 1))
        ranks = job.per_node if isinstance(job.per_node, int) else each
        lines += [["--ntasks-per-node=1"], [f"--cpus-per-task={ranks}"]]
    for word in placement.engine_options:
        if not word.isprintable():
            raise OutriderError(f"the option {word!r} has a line break", "Give it on one line.")
        if word.startswith("-"):
            lines.append([])
        lines[-1].append(word)
    directives = "".join(f"#SBATCH {shlex.join(line)}\n" for line in lines)
    command = shlex.join([sys.executable, "-P", "-m", "outrider", *job.argv])
    return f"#!/bin/sh\n{directives}export {QUEUED_VARIABLE}={time.time():.0f}\nexec {command}\n"


def start(job: Job) -> int:
    if job.placement.dry_run:
        print(script(job), end="")
        return 0
    slurm_job = commands.submit(script(job))
    output = _output(slurm_job)
    notify(f"submitted Slurm job {slurm_job}; its output goes to {output}")
    if job.placement.detach:
        print(slurm_job)
        return 0
    state = _Follower(slurm_job, output).follow()
    if state is None:
        notify(f"Slurm no longer knows job {slurm_job}; see: outrider explain {output}")
        return 1
    if (ended := state.ended()) and ended.reason != "exited":
        notify(ended.detail)
    status = 128 - state.status if state.status < 0 else state.status
    return status or int(state.state != "COMPLETED")


def _output(job: str) -> Path:
    """Some releases of Slurm show the name with its placeholders still in it."""
    described = commands.call("scontrol", "show", "job", job)
    fields = dict(re.findall(r"\b(StdOut|JobName|WorkDir)=(.*)", described))
    user = os.environ.get("USER", "")
    values = {"j": job, "A": job, "x": fields.get("JobName", ""), "u": user, "%": "%"}
    name = fields.get("StdOut") or f"slurm-{job}.out"
    name = re.sub(r"%(\d*)([jAxu%])", lambda m: values[m[2]].zfill(int(m[1] or 0)), name)
    return Path(fields.get("WorkDir", ""), name)


class _Follower:
    """Ctrl-C cancels the job, and a second one leaves. A hang-up leaves the job running."""

    def __init__(self, job: str, output: Path) -> None:
        self._job, self._output = job, output
        self._copied = output.stat().st_size if output.exists() and job not in output.name else 0
        self._cancelled = False

    def follow(self) -> JobState | None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._cancel)
        began = polled = time.monotonic()
        shown, busy = "", began
        while True:
            time.sleep(TICK_S)
            self._copy()
            now = time.monotonic()
            if now - polled < min(
                0.5 + (now - began) / 20, 2 if self._cancelled else SLOWEST_POLL_S
            ):
                continue
            polled = now
            with suppress(SlurmError):  # The controller may be back soon.
                state = commands.job_state(self._job)
                if not (state and state.state == "COMPLETING" and state.status):
                    busy = now
                # A job whose script has failed may wait many minutes for a dead node.
                if state is None or state.ended() or now - busy > LINGER_S:
                    self._copy()
                    return state
                if state.state == "PENDING" and state.reason not in (shown, "None"):
                    shown = state.reason
                    again = "was requeued and " if state.restarts else ""
                    notify(f"job {self._job} {again}waits: {shown}")

    def _copy(self) -> None:
        with suppress(FileNotFoundError), open(self._output, "rb") as file:
            file.seek(self._copied)
            while chunk := file.read(1 << 20):
                self._copied += sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()

    def _cancel(self, *_: object) -> None:
        if self._cancelled:
            raise KeyboardInterrupt
        self._cancelled = True
        commands.call("scancel", self._job)
