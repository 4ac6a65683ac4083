"""Runs every benchmark in turn: `python benchmarks [--quick] [--logs DIR] [--workflow FILE]`."""

import argparse
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
parser.add_argument("--quick", action="store_true", help="fewer rounds, smaller inputs")
parser.add_argument("--logs", help="a folder of real logs, in place of the tests' own")
parser.add_argument("--workflow", help="a scatter workflow, in place of the example")
arguments = parser.parse_args()

inputs = {"logs": arguments.logs, "flow": arguments.workflow}
failed = []
for name in (
    "launch",
    "faults",
    "run_kills",
    "logs",
    "timeline",
    "flow",
    "flow_kills",
    "cluster",
    "cluster_hosted",
):
    print(f"\n## {name}", flush=True)
    extra = filter(None, [inputs.get(name), arguments.quick and "--quick"])
    script = Path(__file__).with_name(f"{name}.py")
    if subprocess.run([sys.executable, script, *extra], check=False).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
