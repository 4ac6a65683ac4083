"""One element of a job array: runs the task in FOLDER/BATCH.INDEX.task, and notes how it ended."""

import json
import os
import signal
import sys
import time
from dataclasses import asdict

from outrider.engines.base import Task
from outrider.engines.child import Child


def main(prefix: str) -> int:
    stem = f"{prefix}.{os.environ['SLURM_ARRAY_TASK_ID']}"
    with open(f"{stem}.task") as file:
        child = Child(Task(**json.load(file)))
    # Slurm signals the task itself. We stay, so that it keeps its time to clear up.
    heard = set()
    for number in (signal.SIGCONT, signal.SIGTERM):
        signal.signal(number, lambda number, _: heard.add(number))
    ended = child.run()
    if heard == {signal.SIGCONT}:  # Slurm sends CONT to all, then TERM, to the task before us.
        time.sleep(1)
    if signal.SIGTERM in heard:  # Whatever its status, it was cut short, and only Slurm knows why.
        return 128 + signal.SIGTERM
    with open(f"{stem}.part", "w") as file:
        json.dump(asdict(ended), file)
    os.rename(f"{stem}.part", f"{stem}.ended")
    return 0 if ended.status == 0 else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
