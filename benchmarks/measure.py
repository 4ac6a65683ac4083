"""What every benchmark shares: timing whole commands side by side, and printing a table."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

# Runs go to a scratch folder, commands come from this environment, and bytecode is cached.
_SCRATCH = tempfile.TemporaryDirectory(prefix="outrider-bench-")
os.environ["OUTRIDER_RUNS"] = _SCRATCH.name
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass
class Cost:
    wall: float
    cpu: float
    megabytes: float
    """The peak resident size of the largest process."""


def measure(command, expect=0, **options):
    """Run a command once. Its output is dropped unless `options` say otherwise."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    began = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], **quiet | options)
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if expect is not None and process.returncode != expect:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def compare(commands, rounds, **options):
    """Run the named commands in turn, `rounds` times, and return each one's median cost."""
    costs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            costs[name].append(measure(command, **options))
    return {
        name: Cost(*(statistics.median(getattr(c, f) for c in runs) for f in vars(runs[0])))
        for name, runs in costs.items()
    }


def table(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
