"""Real faults in a three-rank DDP job, beside torchrun: who is blamed, and how soon.

Both launchers run with their defaults. A run with no verdict 45 s after its fault counts as silent.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import psutil

from measure import table

JOB = Path(__file__).parents[1] / "tests" / "jobs" / "faults.py"
CRASHES = [
    "exception",
    "slow_cleanup",
    "stuck_cleanup",
    "segfault",
    "killed",
    "silent_exit",
    "early_exit",
]
STALLS = [
    "sleeps",
    "spinning_waiters",
    "deadlock",
    "stopped",
    "spins",
    "chatty_poll",
    "mismatch",
    "loader",
]
HABITS = ["evaluation", "checkpoint", "slow_writes", "paced", "gil", "server", "handled_error"]
PATIENCE_S = 45
PORTS = count(29_600)


def trial(launcher, fault, victim):
    """Return the ranks blamed (None for silence) and the seconds from the fault to that."""
    with tempfile.TemporaryDirectory() as name, open(f"{name}/console", "w+") as console:
        clock = Path(name, "clock")
        command = ["outrider", "run", "-n", "3", "--run-dir", "run"]
        if launcher == "torchrun":
            command = [
                "torchrun",
                "--nproc-per-node=3",
                "--master-addr=127.0.0.1",
                "--local-addr=127.0.0.1",
            ]
            command.append(f"--master-port={next(PORTS)}")
        env = os.environ | {"FAULT_CLOCK": str(clock), "GLOO_SOCKET_IFNAME": "lo"}
        arguments = [JOB, fault, str(victim), "40"]
        process = psutil.Popen(
            [*command, *arguments], cwd=name, env=env, stdout=console, stderr=console
        )
        struck = said = None
        while process.poll() is None and "hung" not in Path(console.name).read_text().lower():
            struck = struck or (clock.exists() and clock.stat().st_mtime)
            if struck and time.time() - struck > PATIENCE_S and not fault.startswith("healthy"):
                break
            time.sleep(0.1)
        seconds = time.time() - clock.stat().st_mtime
        if launcher == "torchrun":
            found = re.search(
                r"Root Cause.*?rank +: (\d+)", Path(console.name).read_text(), re.DOTALL
            )
            said = found and [int(found[1])]
        else:
            explained = subprocess.run(
                ["outrider", "explain", "--json", "run"], cwd=name, capture_output=True, check=True
            )
            cause = json.loads(explained.stdout)["cause"]
            said = cause and cause["ranks"]
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                subprocess.run(["kill", "-9", str(member.pid)], capture_output=True, check=False)
            process.wait()
        return said, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one run of each")
    parser.add_argument("--at-once", type=int, default=4, help="trials side by side (default 4)")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("only", nargs="*", help="names of faults, or `healthy`")
    arguments = parser.parse_args()
    runs = 1 if arguments.quick else arguments.runs
    faults = [fault for fault in CRASHES + STALLS if fault in (arguments.only or [fault])]
    with ThreadPoolExecutor(arguments.at_once) as pool:
        trials = {
            (fault, launcher): [pool.submit(trial, launcher, fault, run % 3) for run in range(runs)]
            for fault in faults
            for launcher in ("outrider", "torchrun")
        }
        rows = []
        for fault in faults:
            rows.append([fault])
            for launcher in ("outrider", "torchrun"):
                results = [future.result() for future in trials[fault, launcher]]
                right = sum(said == [run % 3] for run, (said, _) in enumerate(results))
                times = [seconds for said, seconds in results if said is not None]
                timing = f"{statistics.median(times):.1f} ({max(times):.1f})" if times else "silent"
                rows[-1] += [f"{right}/{runs}", timing]
        header = ["fault", "Outrider right", "seconds (worst)", "torchrun right", "seconds (worst)"]
        table("Faults", header, rows)
        if "healthy" in (arguments.only or ["healthy"]):
            results = pool.map(lambda habit: trial("outrider", f"healthy_{habit}", 0), HABITS)
            rows = [
                [h, "none" if said is None else "ALARM"]
                for h, (said, _) in zip(HABITS, results, strict=True)
            ]
            table(
                "Healthy jobs in which rank 0 keeps the others waiting for 40 s",
                ["habit", "alarm"],
                rows,
            )


if __name__ == "__main__":
    main()
