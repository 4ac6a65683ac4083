import os
import shutil
from pathlib import Path

from netlab import until

FORMAT_1 = Path(__file__).parent / "format-1"


def test_a_store_of_format_1_is_still_reused(cli, tmp_path):
    """The fixture's job would print the time. Its entry leaves out this machine's programs."""
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    done = cli("flow", "--store", "store", "--outdir", "out", "tool.cwl", "inputs.yml")
    assert "0 jobs ran, 1 reused" in done.stderr
    assert (tmp_path / "out/copy/stamp").read_text() == "format 1\n"
    assert "1 job," in cli("store", "--store", "store").stdout


def test_a_newer_store_or_someones_folder_is_refused(project, cli):
    project.write("newer/format-2", "")
    precious = project.write("mine/jobs/thesis", "")
    assert "Upgrade" in project.run(project.tool(""), {}, "--store", "newer").said
    assert "neither a store nor empty" in cli("store", "prune", "--all", "--store", "mine").stderr
    assert precious.exists()


def test_the_store_is_private_and_can_be_moved(project, monkeypatch):
    monkeypatch.setenv("OUTRIDER_STORE", str(moved := project.folder / "elsewhere"))
    project.run(project.tool(""))
    assert (moved.stat().st_mode & 0o777, project.store.exists()) == (0o700, False)


def test_damage_only_costs_a_rerun(project, cli):
    flow, inputs = project.scatter(), {"items": list("abc")}
    project.run(flow, inputs)
    trees = {path.read_text(): path for path in project.store.glob("outputs/*/out.txt")}
    trees["a\n"].write_text("x\n")
    shutil.rmtree(trees["b\n"].parent)
    for entry in project.store.glob("jobs/*"):
        if trees["c\n"].parent.name in entry.read_text():
            entry.write_text(entry.read_text()[:40])
    again = project.run(flow, inputs)
    assert (again.text(), again.ran) == ("a\nb\nc\n", ["each"] * 3)
    assert "its stored outputs were altered or lost" in cli("store", "why").stdout
    assert project.run(flow, inputs).ran == []


def test_two_runs_share_a_store(project):
    items = [str(n) for n in range(40)]
    runs = [project.start(project.scatter(), {"items": items}) for _ in range(2)]
    assert [project.finish(run).text().split() for run in runs] == [items, items]
    assert project.run(project.scatter(), {"items": items}).ran == []


def test_pruning_by_age_and_by_size(project, cli):
    tool = project.tool("yes $1 | head -c 400000", {"word": "string"})
    for days, word in ((50, "old"), (5, "recent"), (0, "new")):
        known = set(project.store.glob("jobs/*"))
        project.run(tool, {"word": word})
        (entry,) = set(project.store.glob("jobs/*")) - known
        os.utime(entry, (0, entry.stat().st_mtime - days * 86400))
    assert "3 jobs, 1.2 MiB" in cli("store").stdout
    assert "Removed 1 job," in cli("store", "prune").stdout
    assert "Removed 1 job," in cli("store", "prune", "--max-size", "0.5M").stdout
    assert project.run(tool, {"word": "new"}).ran == []
    cli("store", "prune", "--all")
    assert not list(project.store.glob("*/*"))


def test_a_store_in_use_is_not_pruned(project, cli):
    started, gate = project.folder / "started", project.folder / "gate"
    wait = f'touch {started}; until [ -e {gate} ]; do sleep 0.02; done; cat "$@"'
    running = project.start(project.scatter(gather=wait), {"items": ["a"]})
    until(started.exists)
    refused = cli("store", "prune", "--all")
    gate.touch()
    assert (refused.returncode, project.finish(running).text()) == (2, "a\n")
