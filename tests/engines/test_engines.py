"""The same promises, kept by every engine on the real thing."""

import os
import signal
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import pytest

from clusters import DASK_SCHEDULER, dask_cluster, requeue, slurm_cluster
from netlab import Interpreter, Lab, inner, need, until
from outrider import engines
from outrider.engines.base import Task
from outrider.errors import OutriderError

pytestmark = pytest.mark.xdist_group("engines")

SLEEPER = ["sh", "-c", "touch started; exec sleep 7654"]


def opened(name):
    return engines.load(name, **({"scheduler": DASK_SCHEDULER} if name == "dask" else {}))


def remember(name):
    return name


@pytest.fixture(scope="module", params=["local", "dask", "slurm"])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    need()
    with ExitStack() as stack:
        make = {"local": lambda _: Lab({"head": []}), "dask": dask_cluster, "slurm": slurm_cluster}
        lab = stack.enter_context(make[request.param](folder))
        python = Interpreter(lab["head"], remember, request.param, log=folder / "log", cwd=folder)
        python.lab, python.engine = lab, request.param
        yield python


def sleepers(lab):
    found = []
    for host in lab.hosts.values():
        found += [
            p for p in host.processes() if p.as_dict(["cmdline"])["cmdline"] == ["sleep", "7654"]
        ]
    return found


def run_all(name, tasks):
    with opened(name) as engine:
        return [asdict(f.result()) for f in engine.submit([Task(**task) for task in tasks])]


def test_says_how_each_task_ended(site, tmp_path):
    (tmp_path / "in").write_text("fed\n")
    out, both = str(tmp_path / "out"), str(tmp_path / "both")
    odd = "a 'b' $(c) `d`\n%j é"
    tasks = [
        {"argv": ["sh", "-c", 'cat; pwd; printf %s "$0$V"', odd], "env": {"V": odd}}
        | {"cwd": str(tmp_path), "stdin": str(tmp_path / "in"), "stdout": out},
        {"argv": ["sh", "-c", "echo 1; echo 2 >&2; exit 3"], "stdout": both, "stderr": both},
        {"argv": ["sh", "-c", "kill -SEGV $$"]},
        {"argv": ["no-such-command"]},
        {"argv": ["sleep", "600"], "time_limit_s": 0.2},
        {"argv": ["/bin/sh", "-c", 'test -z "$HOME"'], "inherit_env": False},
    ]
    ended = site.call(run_all, [task | {"name": "t"} for task in tasks])
    assert [(e["status"], e["reason"]) for e in ended] == [
        (0, "exited"),
        (3, "exited"),
        (-signal.SIGSEGV, "exited"),
        (None, "not-started"),
        (-signal.SIGTERM, "time-limit"),
        (0, "exited"),
    ]
    assert Path(out).read_text() == f"fed\n{tmp_path}\n{odd}{odd}"
    assert Path(both).read_text() == "1\n2\n"
    assert "no-such-command" in ended[3]["detail"]
    assert ended[0]["host"] in site.lab.hosts
    assert ended[0]["started"] <= ended[0]["ended"]


def close_midway(name, folder):
    with opened(name) as engine:
        futures = engine.submit([Task("t", SLEEPER, cwd=folder, cores=8) for _ in range(6)])
        until(lambda: any(f.running() for f in futures) and Path(folder, "started").exists())
    return [future.result().reason for future in futures]


def test_close_ends_what_is_running_and_what_is_queued(site, tmp_path):
    assert site.call(close_midway, tmp_path) == ["cancelled"] * 6
    assert not sleepers(site.lab)


def test_no_task_outlives_a_killed_owner(site, tmp_path):
    options = {"scheduler": DASK_SCHEDULER} if site.engine == "dask" else {}
    program = (
        "from outrider import engines; from outrider.engines.base import Task\n"
        f"engines.load({site.engine!r}, **{options}).submit([Task('t', {SLEEPER})])[0].result()"
    )
    owner = site.lab["head"].start(sys.executable, "-c", program, cwd=tmp_path)
    until(lambda: sleepers(site.lab))
    inner(owner).kill()
    until(lambda: not sleepers(site.lab))
    until(lambda: not list(tmp_path.glob(".outrider-*")))


def disturb(name, folder):
    import subprocess

    def task(label, then="exec sleep 7654"):
        script = f'echo $SLURM_ARRAY_JOB_ID"_"$SLURM_ARRAY_TASK_ID >> {label}; {then}'
        return Task(label, ["sh", "-c", script], cwd=folder)

    def job(label):
        file = Path(folder, label)
        return until(lambda: file.exists() and file.read_text()).split()[0]

    with opened(name) as engine:
        futures = engine.submit(
            [
                task("cancel", "trap 'exit 0' TERM; sleep 7654 & wait"),
                task("requeue", "test $(wc -l < requeue) = 2 || exec sleep 7654"),
                task("preempt"),
            ]
        )
        subprocess.run(["scancel", job("cancel")], check=True)
        requeue(job("requeue"), lambda *argv: subprocess.run(argv, capture_output=True, text=True))
        until(futures[1].done)
        job("preempt")
        subprocess.run(["srun", "-p", "urgent", "-N2", "--exclusive", "true"], check=True)
        return [future.result().reason for future in futures]


def refused(name):
    with engines.load(name, options=["--partition=none-such"]) as engine:
        return asdict(engine.submit([Task("t", ["true"])])[0].result())


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_takes_slurms_own_word(site, tmp_path):
    assert site.call(disturb, tmp_path) == ["cancelled", "exited", "preempted"]
    jobs = [(tmp_path / name).read_text().partition("_")[0] for name in ("cancel", "preempt")]
    assert jobs[0] == jobs[1], "tasks submitted together share one array"
    ended = site.call(refused)
    assert ended["reason"] == "not-started"
    assert "none-such" in ended["detail"]


def test_local_tasks_never_hold_more_than_the_machine(tmp_path):
    def task(**needs):
        return Task(
            "t", ["sh", "-c", "mkdir lock && sleep 0.05 && rmdir lock"], cwd=tmp_path, **needs
        )

    with engines.load("local", cores=4, memory_mb=100) as engine:
        tasks = [
            task(cores=3),
            task(cores=2),
            task(cores=99),
            task(memory_mb=60),
            task(memory_mb=60),
        ]
        assert [f.result().status for f in engine.submit(tasks)] == [0] * 5


def test_local_tasks_that_fit_run_together(tmp_path):
    os.mkfifo(pipe := str(tmp_path / "pipe"))
    with engines.load("local", cores=2) as engine:
        tasks = [Task("r", ["cat", pipe]), Task("w", ["sh", "-c", 'echo > "$0"', pipe])]
        assert [f.result(120).status for f in engine.submit(tasks)] == [0, 0]


def test_local_tasks_leave_no_descriptor_open():
    before = len(os.listdir("/proc/self/fd"))
    with engines.load("local") as engine:
        futures = engine.submit([Task("t", [command]) for command in ["true", "/none"] * 50])
        assert {future.result().status for future in futures} == {0, None}
    assert len(os.listdir("/proc/self/fd")) <= before


def test_an_unknown_engine_is_refused_by_name():
    with pytest.raises(OutriderError, match="no engine `ray`"):
        engines.load("ray")
