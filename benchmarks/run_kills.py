"""Kills the launcher, its agent or both at random moments, and checks what is left."""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress

import psutil

from measure import table

JOB = 'sleep 3600 & while :; do echo "line of $RANK"; sleep 0.01; done'


def marked(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("KILL_TRIAL") == mark:
                found.append(process)
    return found


def trial(victim, delay, folder):
    command = ["outrider", "run", "-n", "4", "--run-dir", "run", "sh", "-c", JOB]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    launcher = psutil.Popen(command, cwd=folder, env=os.environ | {"KILL_TRIAL": folder}, **quiet)
    while not launcher.children():
        time.sleep(0.002)
    agent = launcher.children()[0]
    time.sleep(delay)
    for process in {"launcher": [launcher], "agent": [agent], "both": [agent, launcher]}[victim]:
        with suppress(psutil.Error):
            process.kill()
    launcher.wait(60)
    deadline = time.monotonic() + 10
    while (orphans := marked(folder)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for orphan in orphans:
        orphan.kill()
    readable = True
    if os.path.exists(f"{folder}/run/run.json"):
        done = subprocess.run(
            ["outrider", "explain", "--json", "run"], cwd=folder, capture_output=True, check=False
        )
        readable = not done.returncode and json.loads(done.stdout)["outcome"] == "failed"
    return Counter(kills=1, orphans=len(orphans), unreadable=not readable)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    chance, rows = random.Random(1), []
    for victim, kills in (("launcher", 50), ("agent", 50), ("both", 20)):
        total = Counter()
        for _ in range(kills // 10 if parser.parse_args().quick else kills):
            with tempfile.TemporaryDirectory() as folder:
                total += trial(victim, chance.uniform(0, 0.8) ** 2, folder)
        rows.append([victim, *(total[key] for key in ("kills", "orphans", "unreadable"))])
    table("kill -9 during `run`", ["victim", "kills", "orphans", "unreadable records"], rows)


if __name__ == "__main__":
    main()
