"""Where a user's runs are kept, and how one is found again."""

import os
from collections.abc import Iterator
from pathlib import Path

from outrider.errors import OutriderError
from outrider.record.reader import Run, is_run


def runs_folder() -> Path:
    """Holds each run, or a link to it where `--run-dir` put it elsewhere."""
    if chosen := os.environ.get("OUTRIDER_RUNS"):
        return Path(chosen).absolute()
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "outrider", "runs")


def all_runs() -> Iterator[Run]:
    """Yield the user's runs, newest first."""
    for entry in sorted(runs_folder().glob("*"), reverse=True):
        if is_run(entry):
            yield Run(entry)


def find_run(name: str | None) -> Run:
    """Open a run by folder or id. No name: the latest run started in this folder, or anywhere."""
    if name is not None:
        for path in (Path(name), runs_folder() / name):
            if is_run(path):
                return Run(path)
        raise OutriderError(f"{name} is not a run", "`outrider runs` lists the runs.")
    here, latest = os.getcwd(), None
    for run in all_runs():
        if run.header.get("cwd") == here:
            return run
        latest = latest or run
    if latest is None:
        raise OutriderError(
            "there is no run yet", "Start one with `outrider run`, or name a log or a run folder."
        )
    return latest
