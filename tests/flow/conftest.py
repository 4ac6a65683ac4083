import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def default_store(monkeypatch, tmp_path_factory):
    monkeypatch.delenv("OUTRIDER_STORE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@dataclass
class Ran:
    status: int
    outputs: dict
    said: str
    """Standard error, on one line."""
    record: Path

    def lines(self, name):
        return [json.loads(line) for line in (self.record / name).read_text().splitlines()]

    def text(self, name="out"):
        assert self.status == 0, self.said
        return Path(self.outputs[name]["path"]).read_text()

    @property
    def ran(self):
        """The step of each job that was not reused."""
        return sorted(job["step"] for job in self.lines("jobs.jsonl") if job.get("reused") is False)

    @property
    def findings(self):
        return [event["finding"] for event in self.lines("events.jsonl") if "finding" in event]


class Project:
    """Writes small workflows, and runs them as a user does."""

    def __init__(self, folder):
        self.folder = folder
        self.store = Path(os.environ["XDG_STATE_HOME"], "outrider", "store")
        self.runs = 0

    def write(self, name, text, executable=False):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if executable:
            path.chmod(0o755)
        return path

    def file(self, name, text):
        return {"class": "File", "path": str(self.write(name, text))}

    @staticmethod
    def tool(script, inputs=None, **fields):
        """A shell script, with its inputs as $1, $2, ...; `out` is what it prints."""
        bound = {
            name: (kind if isinstance(kind, dict) else {"type": kind})
            | {"inputBinding": {"position": position}}
            for position, (name, kind) in enumerate((inputs or {}).items(), 1)
        }
        return {
            "class": "CommandLineTool",
            "baseCommand": ["sh", "-c", script, "sh"],
            "inputs": bound,
            "stdout": "out.txt",
            "outputs": {"out": "stdout"},
        } | fields

    @staticmethod
    def workflow(inputs, steps, **outputs):
        features = (
            "ScatterFeature",
            "InlineJavascript",
            "SubworkflowFeature",
            "StepInputExpression",
        )
        return {
            "class": "Workflow",
            "requirements": {f"{feature}Requirement": {} for feature in features},
            "inputs": inputs,
            "steps": {name: {"out": ["out"], "in": {}} | step for name, step in steps.items()},
            "outputs": {n: {"type": "Any", "outputSource": s} for n, s in outputs.items()},
        }

    def scatter(self, each="echo $1", gather='cat "$@"', **fields):
        """`each` runs on every one of the input `items`, and `gather` on their outputs."""
        steps = {
            "each": {
                "run": self.tool(each, {"item": "string"}, **fields),
                "in": {"item": "items"},
                "scatter": "item",
            },
            "gather": {"run": self.tool(gather, {"parts": "File[]"}), "in": {"parts": "each/out"}},
        }
        return self.workflow({"items": "string[]"}, steps, out="gather/out")

    def command(self, document, inputs=None, *options):
        for name, value in (
            ("main.cwl", {"cwlVersion": "v1.2"} | document),
            ("inputs.json", inputs),
        ):
            # Replaced in one step: a run that was started before may still be reading it.
            self.write("draft", json.dumps(value or {}, indent=1)).replace(self.folder / name)
        self.runs += 1
        self.record = self.folder / f"run-{self.runs}"
        where = ["--outdir", "out", "--run-dir", self.record]
        return ["outrider", "flow", *map(str, [*where, *options]), "main.cwl", "inputs.json"]

    def start(self, *arguments, launch=subprocess.Popen, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = launch(self.command(*arguments), cwd=self.folder, **pipes | options)
        process.record = self.record
        return process

    def finish(self, process):
        out, err = process.communicate(timeout=240)
        assert "Traceback (most" not in err, err
        return Ran(
            process.returncode, json.loads(out or "{}"), " ".join(err.split()), process.record
        )

    def run(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
