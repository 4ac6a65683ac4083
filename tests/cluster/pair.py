"""Jobs whose nodes are started by hand, on the hosts of a lab."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from netlab import Lab, finish, need, until
from outrider import explain
from outrider.record.reader import Run

EXAMPLES = Path(__file__).parents[2] / "examples" / "cluster"
ONE_NETWORK = {"a": ["10.1.0.1"], "b": ["10.1.0.2"]}
TWO_NETWORKS = {"a": ["10.9.0.1", "10.1.0.1"], "b": ["10.9.0.2", "10.1.0.2"]}
SHOW_ENV = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
WAIT = ["sh", "-c", "touch up-$RANK; until test -e go; do sleep 0.1; done"]


class Nodes:
    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        self.started = {}

    def start(self, name, *arguments, env=None, launcher=("outrider",), ranked=True):
        names = list(self.lab.hosts)
        meeting = ["--nnodes", len(names), "--run-dir", "run"]
        if ranked:
            meeting += ["--master-addr", "10.1.0.1", "--node-rank", names.index(name)]
        command = [*launcher, "run", *meeting, *arguments]
        self.started[name] = self.lab[name].start(*command, cwd=self.folder, env=env)
        return self.started[name]

    def start_all(self, *arguments, **options):
        for name in self.lab.hosts:
            self.start(name, *arguments, **options)

    def finish(self):
        return [finish(self.started[name]) for name in self.lab.hosts if name in self.started]

    def run(self, *arguments, **options):
        self.start_all(*arguments, **options)
        return self.finish()

    def succeed(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert [d.returncode for d in done] == [0] * len(done), [d.stderr for d in done]
        return done

    def all_waiting(self, *arguments, **options):
        """Start ranks that run until the file `go` exists."""
        self.start_all(*arguments, "--", *WAIT, **options)
        until(lambda: len(list(self.folder.glob("up-*"))) == len(self.lab.hosts))

    def output(self, rank):
        return (self.folder / "run" / "attempt-0" / f"rank-{rank}.out").read_text()

    def env(self, rank):
        return json.loads(self.output(rank))

    def events(self, kind):
        return Run(self.folder / "run").of_type(kind)

    def cause(self):
        return explain(self.folder / "run").cause


@pytest.fixture
def nodes(tmp_path):
    need()
    with ExitStack() as labs:
        yield lambda hosts: Nodes(labs.enter_context(Lab(hosts)), tmp_path)
