"""What was run, where, and from which code. The environment is never recorded."""

import os
import subprocess
import sys
from collections.abc import Sequence

import outrider
from outrider.record.masking import mask, mask_arguments

GIT_TIMEOUT_S = 20
DIRTY_FILES = 200


def describe(command: Sequence[str]) -> dict[str, object]:
    system = os.uname()
    return {
        "command": mask_arguments(command),
        "cwd": os.getcwd(),
        "host": system.nodename,
        "pid": os.getpid(),
        "versions": {
            "outrider": outrider.__version__,
            "python": sys.version.split()[0],
            "system": f"{system.sysname} {system.release} {system.machine}",
        },
    }


def git_state(folder: str) -> dict[str, object] | None:
    """The commit, branch, remote and changed files of the checkout around `folder`.

    A large checkout takes seconds, so callers ask while the job already runs.
    """
    status = _git(folder, "status", "--porcelain=v2", "--branch", "--no-renames", "-z")
    if not status:
        return None
    entries = status.rstrip("\0").split("\0")
    headers = dict(entry[2:].split(" ", 1) for entry in entries if entry.startswith("# "))
    fields_before_path = {"1": 8, "u": 10, "?": 1}
    dirty = [e.split(" ", fields_before_path[e[0]])[-1] for e in entries if e[0] != "#"]
    remote = _git(folder, "config", "--get", "remote.origin.url").strip()
    return {
        "commit": headers["branch.oid"],
        "branch": headers["branch.head"],
        "remote": _without_credentials(remote) or None,
        "dirty": dirty[:DIRTY_FILES],
        "dirty_count": len(dirty),
    }


def _without_credentials(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    if not separator:
        return mask(url.rpartition("@")[2])
    return mask(f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}")


def _git(folder: str, *arguments: str) -> str:
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=GIT_TIMEOUT_S,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
