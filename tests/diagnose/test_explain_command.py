"""`outrider explain` and `outrider.explain`, and the text that they print."""

import json
import os
from pathlib import Path

import pytest

import outrider
from outrider.diagnose.verdict import Evidence, Finding, Verdict
from outrider.report.text import render

LOG = Path(__file__).with_name("fixtures") / "csh-library.log"


def test_the_text(cli):
    done = cli("explain", "-", input=LOG.read_text(), env=os.environ | {"COLUMNS": "85"})
    assert done.stdout.splitlines() == [
        "FAILED: a shared library is missing",
        "  stdin:2  ./solve: error while loading shared libraries: libsolver.so: cannot op ...",
        "  Do: load the module that provides libsolver.so, or add its folder to",
        "      LD_LIBRARY_PATH.",
        "Also failed   stdin:3  csh: `end` without a loop",
    ]


def test_json_is_the_librarys_verdict(cli):
    done = cli("explain", "--json", LOG)
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["schema"], printed["outcome"]) == (0, 1, "failed")
    assert Finding.from_json(printed["cause"]) == outrider.explain(LOG).cause
    assert printed == outrider.explain(str(LOG)).to_json()


def test_a_folder_and_a_page(cli, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "job.err").write_bytes(LOG.read_bytes())
    (tmp_path / "logs" / "job.out").touch()
    assert "logs/job.err:2" in cli("explain", "logs", "--html", "page.html").stdout
    assert "a shared library is missing" in (tmp_path / "page.html").read_text()
    assert cli("explain", "-", "--html", "piped.html", input=LOG.read_text()).returncode == 0
    assert "a shared library is missing" in (tmp_path / "piped.html").read_text()


def test_a_page_never_replaces_a_log(cli, tmp_path):
    (tmp_path / "job.log").write_text("step 1\n")
    for arguments in (["job.log"], ["."], ["-"]):
        assert cli("explain", *arguments, "--html", "job.log").returncode == 2
    assert (tmp_path / "job.log").read_text() == "step 1\n"


def test_no_path_is_the_latest_run(cli, tmp_path):
    assert "no run yet" in cli("explain").stderr
    (tmp_path / "job.py").write_text("1 / 0")
    cli("run", "--run-dir", "run", "job.py")
    assert "ZeroDivisionError" in cli("explain").stdout
    assert "ZeroDivisionError" in cli("explain", "run").stdout


def test_a_trace_is_no_log(cli, tmp_path):
    events = [{"ph": "X", "name": "load", "ts": 0, "dur": 5e6, "pid": 1, "tid": 1}]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    assert cli("explain", "trace.json").stdout.startswith("TRACE of 5.0s")


def test_a_pipe_by_name_loses_nothing(cli):
    assert "stdin:2" in cli("explain", "/dev/stdin", input=LOG.read_text()).stdout


@pytest.mark.parametrize(
    ("path", "complaint"),
    [("absent", "absent does not exist"), ("model.pt", "binary file"), ("empty", "holds no logs")],
)
def test_unreadable_input_gets_one_line(cli, tmp_path, path, complaint):
    (tmp_path / "model.pt").write_bytes(bytes(range(256)))
    (tmp_path / "empty").mkdir()
    done = cli("explain", path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert complaint in done.stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_escapes_and_secrets_are_not_passed_on(cli, tmp_path, flags):
    secret = "hf_" + "Zq81" * 9
    line = f"Error: \x1b]0;title\x07\x1b[2J\x1bc\x9b\u202e login with {secret} password=hunter2\n"
    (tmp_path / "job\x1b[2J.log").write_text(line)
    printed = cli("explain", *flags, ".").stdout
    assert "login with *** password=***" in printed
    assert all(line.isprintable() for line in printed.splitlines())


def test_the_verdict_stays_short_and_fits_any_width():
    def finding(role, number):
        quote = [Evidence(f"/a/long/path/to/node{number}/job.err", 7, "x" * 300)]
        return Finding(
            "code", role, f"thing {number}", "mend it", ranks=[0, 1, 2, 5], evidence=quote
        )

    others = [finding(role, n) for role in ("also-failed", "survived", "slow") for n in range(9)]
    verdict = Verdict("failed", finding("cause", 0), others, seconds=61)
    text = render(verdict, colour=False, width=100)
    assert text.startswith("FAILED after 1m 01s: thing 0 (ranks 0-2, 5)\n  node0/job.err:7  xx")
    assert len(text.splitlines()) <= 11
    assert "6 more in --json" in text
    assert max(map(len, render(verdict, colour=False, width=40).splitlines())) <= 40
    assert "\x1b[1;31mFAILED" in render(verdict, colour=True, width=100)


def test_progress_counts_up_to_the_stored_size():
    told = []
    outrider.explain(LOG, progress=lambda done, total: told.append((done, total)))
    assert told[-1] == (LOG.stat().st_size,) * 2


def test_a_long_path_is_not_broken():
    path = "/scratch" + "/long-folder" * 9
    assert path in render(Verdict("unknown", notes=[f"See {path}"]), colour=False, width=40)
