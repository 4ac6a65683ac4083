"""Requests to a live run, as files in its folder.

Only the run's owner can write there, and it works from any host that sees the folder.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from outrider.errors import OutriderError
from outrider.record.reader import Run
from outrider.record.store import all_runs, find_run

FOLDER = "requests"
ANSWER_S = 300


def live_run(name: str | None) -> Run:
    """The named run, or the only live one: first among those started in this folder."""
    if name is not None:
        run = find_run(name)
        if not run.live:
            raise OutriderError(
                f"{name} has ended", f"`outrider explain {name}` gives its verdict."
            )
        return run
    live = [run for run in all_runs() if run.live]
    live = [run for run in live if run.header["cwd"] == os.getcwd()] or live
    if not live:
        raise OutriderError("no run is live", "`outrider explain` gives the latest run's verdict.")
    if len(live) > 1:
        names = ", ".join(run.header["id"] for run in live[:5])
        raise OutriderError(f"{len(live)} runs are live ({names})", "Name one of them.")
    return live[0]


def ask(run: Run, op: str, **arguments: object) -> Any:
    if run.header["kind"] != "run":
        remedy = f"See `outrider timeline`, or end it with `outrider stop` on {run.header['host']}."
        raise OutriderError(f"{run.header['id']} is a workflow, which has no ranks", remedy)
    request = run.path / FOLDER / f"{os.urandom(8).hex()}.request"
    reply = request.with_suffix(".reply")
    _put(request, {"op": op, "arguments": arguments})
    deadline = time.monotonic() + ANSWER_S
    try:
        # Listing the folder, unlike asking for one name, gets past NFS's cache of misses.
        while reply.name not in os.listdir(reply.parent):
            if not Run(run.path).live and not reply.exists():
                raise OutriderError("the run ended before it answered", "See `outrider explain`.")
            if time.monotonic() > deadline:
                raise OutriderError("the run does not answer", "Is its launcher stopped?")
            time.sleep(0.05)
        answer = json.loads(reply.read_text())
    finally:
        request.unlink(missing_ok=True)
        reply.unlink(missing_ok=True)
    if "error" in answer:
        raise OutriderError(*answer["error"])
    return answer["value"]


def take_requests(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each waiting request of the run's owner or of root, with the path for its reply."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(".request"):
                path = folder / name
                owner, content = path.lstat().st_uid, path.read_text()
                path.unlink()
                with suppress(ValueError):
                    if owner in (os.getuid(), 0):
                        yield path.with_suffix(".reply"), json.loads(content)


def answer(reply: Path, content: dict[str, Any]) -> None:
    with suppress(OSError):
        _put(reply, content)


def _put(path: Path, content: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(content))
    draft.rename(path)
