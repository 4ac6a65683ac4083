import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import outrider
from launching import write
from outrider.record.reader import Run
from outrider.record.writer import Recorder

FORMAT_1 = Path(__file__).parent / "format-1"


def test_a_run_of_format_1_opens_whole(cli):
    verdict = outrider.explain(FORMAT_1)
    assert (verdict.outcome, verdict.cause.ranks) == ("failed", [1])
    assert verdict.cause.evidence[0].text == "ValueError: bad batch"
    assert any("attempt 1" in f.summary and "sleeps" in f.summary for f in verdict.findings)
    assert "load" in cli("timeline", FORMAT_1).stdout
    assert len(json.loads(cli("status", "--json", FORMAT_1).stdout)["ranks"]) == 2
    assert {sample["rank"] for sample in Run(FORMAT_1).samples()} == {0, 1}


def test_a_newer_format_is_refused_by_name(cli, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "run")
    (tmp_path / "run/run.json").write_text('{"format": 2}\n')
    done = cli("explain", "run")
    assert (done.returncode, "format 2" in done.stderr) == (2, True)


@given(st.data())
def test_a_record_cut_at_any_byte_still_gives_a_verdict(tmp_path_factory, data):
    copy = tmp_path_factory.getbasetemp() / "cut"
    shutil.copytree(FORMAT_1, copy, dirs_exist_ok=True)
    for file in sorted(path for path in copy.rglob("*") if path.is_file()):
        if data.draw(st.booleans()):
            os.truncate(file, data.draw(st.integers(0, file.stat().st_size)))
    whole, events = Run(FORMAT_1).events, Run(copy).events
    assert events == whole[: len(events)]
    assert outrider.explain(copy).outcome in ("failed", "hung")


@given(st.lists(st.text()))
def test_any_text_comes_back_as_it_went_in(tmp_path_factory, texts):
    recorder = Recorder("run", texts, tmp_path_factory.mktemp("run"))
    for text in texts:
        recorder.event("note", text=text)
    recorder.close()
    assert [event["text"] for event in recorder.read().events] == texts


def test_provenance_is_private_and_holds_no_secret(cli, tmp_path):
    setup = """
        git init -qb trunk . && git remote add origin https://me:hunter2@example.org/a.git
        git -c user.name=a -c user.email=a@example.org commit -q --allow-empty -m a
        touch 'new file'
    """
    subprocess.run(setup, shell=True, cwd=tmp_path, check=True)
    env = os.environ | {"HF_TOKEN": "hunter3"}
    cli("run", "--run-dir", "run", "true", "--api-key", "hunter4", env=env)
    run = Run(tmp_path / "run")
    (git,) = run.of_type("git")
    assert (git["branch"], git["remote"]) == ("trunk", "https://example.org/a.git")
    assert (len(git["commit"]), "new file" in git["dirty"]) == (40, True)
    assert run.header["command"][-3:] == ["true", "--api-key", "***"]
    for path in (run.path, *run.path.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        assert path.is_dir() or b"hunter" not in path.read_bytes()


def test_a_run_is_never_overwritten(cli, tmp_path):
    assert cli("run", "--run-dir", "run", "echo", "first").returncode == 0
    again = cli("run", "--run-dir", "run", "echo", "second")
    assert (again.returncode, again.stdout) == (2, "")
    assert (tmp_path / "run/attempt-0/rank-0.out").read_text() == "first\n"


@pytest.mark.parametrize("mount", ["size=64k", "ro"])
def test_a_full_or_read_only_disk_does_not_kill_the_job(tmp_path, mount):
    if subprocess.run(["unshare", "-m", "true"], capture_output=True, check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    code = """
        import outrider, sys
        for number in range(20_000):
            with outrider.phase("step"):
                print("x" * 99, file=sys.stderr)
        print("finished")
        raise LookupError("after all that")
    """
    write(tmp_path / "job.py", code)
    script = f"mkdir d && mount -t tmpfs -o {mount} x d && outrider run --run-dir d/run job.py"
    env = os.environ | {"TMPDIR": str(tmp_path)}
    command = ["unshare", "-m", "sh", "-c", script]
    done = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (1, "finished\n")
    assert done.stderr.count("outrider: cannot write") == 1
    assert "LookupError at job.py:6: after all that" in done.stderr
