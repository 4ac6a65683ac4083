"""Kills `outrider flow` at random moments while its inputs change, and counts what went wrong.

python benchmarks/flow_kills.py [--quick]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from measure import measure, table

FILES = 40
# Each job writes in two parts, so that a kill can leave half an output, and has a child to orphan.
EACH = 'sleep 600 & head -c 4 "$0"; sleep 0.01; tail -c +5 "$0"'


def tool(script, kind):
    return {
        "class": "CommandLineTool",
        "baseCommand": ["sh", "-c", script],
        "inputs": {"given": {"type": kind, "inputBinding": {}}},
        "stdout": "made",
        "outputs": {"made": "stdout"},
    }


WORKFLOW = {
    "cwlVersion": "v1.2",
    "class": "Workflow",
    "requirements": {"ScatterFeatureRequirement": {}},
    "inputs": {"files": "File[]"},
    "outputs": {"made": {"type": "File", "outputSource": "all/made"}},
    "steps": {
        "each": {
            "run": tool(EACH, "File"),
            "in": {"given": "files"},
            "scatter": "given",
            "out": ["made"],
        },
        "all": {
            "run": tool('cat "$0" "$@"', "File[]"),
            "in": {"given": "each/made"},
            "out": ["made"],
        },
    },
}


def orphans(store):
    """The processes that still work in the store, after a moment to die in."""
    for _ in range(50):
        found = [p for p in psutil.process_iter(["cwd"]) if str(store) in (p.info["cwd"] or "")]
        if not found:
            break
        time.sleep(0.02)
    for process in found:
        process.kill()
    return len(found)


def main(folder, kills):
    chance, faults = random.Random(1), Counter()
    files = [folder / f"{number}.txt" for number in range(FILES)]
    (folder / "flow.cwl").write_text(json.dumps(WORKFLOW))
    given = {"files": [{"class": "File", "path": file.name} for file in files]}
    (folder / "inputs.json").write_text(json.dumps(given))
    command = ["outrider", "flow", "--store", folder / "store", "flow.cwl", "inputs.json"]

    def edit():
        for file in files:
            if not file.exists() or chance.random() < 0.7:
                file.write_text(f"{chance.randrange(10**8):08}\n")
                os.utime(file, (1, 1))

    for _ in range(2):
        edit()
        cost = measure(command, cwd=folder)
    while faults["kills"] < kills:
        edit()
        record = folder / f"run-{faults['runs']}"
        faults["runs"] += 1
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen([*command, "--run-dir", record], cwd=folder, **quiet)
        time.sleep(chance.uniform(0.2, 1) * cost.wall)
        process.kill()
        faults["kills"] += process.wait() < 0
        faults["orphans"] += orphans(folder / "store")
        if (record / "run.json").exists():
            faults["kills after the first job"] += (
                process.returncode < 0 and (record / "jobs.jsonl").exists()
            )
            faults["unreadable records"] += (
                subprocess.call(["outrider", "explain", record], **quiet) != 0
            )
        measure(command, cwd=folder)
        expected = "".join(file.read_text() for file in files)
        faults["stale results"] += (folder / "made").read_text() != expected
        faults["folders left behind"] += sum(p.is_dir() for p in folder.glob("store/work/*"))
    del faults["runs"]
    row = [*faults.values(), f"{cost.megabytes:.0f} MB"]
    table("Workflows under kill -9", [*faults, "peak memory"], [row])


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch), 10 if "--quick" in sys.argv else 100)
