"""Drives a live `outrider run` from a test."""

import json
import subprocess
import textwrap
from pathlib import Path

import psutil

from netlab import until

JOBS = Path(__file__).parent / "jobs"
EXAMPLES = Path(__file__).parents[1] / "examples"


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Launch:
    """A run in `folder/run`, with our output in `folder/console`."""

    def __init__(self, folder, *arguments, prefix=(), **options):
        self.folder, self.run = folder, folder / "run"
        with open(folder / "console", "wb") as console:
            streams = {"stdin": subprocess.DEVNULL, "stdout": console, "stderr": console}
            self.process = subprocess.Popen(
                [*prefix, "outrider", "run", "--run-dir", "run", *map(str, arguments)],
                **{"cwd": folder, **streams, **options},
            )

    @property
    def console(self):
        return (self.folder / "console").read_text(errors="replace")

    def output(self, rank, stream="out", attempt=0):
        path = self.run / f"attempt-{attempt}" / f"rank-{rank}.{stream}"
        return path.read_text() if path.exists() else ""

    def events(self, kind):
        path = self.run / "events.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if event["type"] == kind]

    def await_output(self, text, *ranks):
        def printed():
            ended = self.process.poll() is not None
            seen = all(text in self.output(rank) for rank in ranks or [0])
            assert seen or not ended, self.console
            return seen

        until(printed)

    def wait(self):
        return self.process.wait(240)

    def ask(self, *arguments):
        command = ["outrider", *map(str, arguments), "run"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def verdict(self):
        done = self.ask("explain", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def cause(self):
        cause = self.verdict()["cause"]
        assert cause, self.console
        return cause


def write(path, source):
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path
