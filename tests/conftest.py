import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """Keep each test's runs away from the user's own."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.delenv("OUTRIDER_RUNS", raising=False)


@pytest.fixture
def cli(tmp_path):
    """Run the `outrider` command in the test's folder, and return the finished process."""

    def call(*arguments, **options):
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 240} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(["outrider", *map(str, arguments)], check=False, **options)

    return call
