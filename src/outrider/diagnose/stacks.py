"""Reads a view of a live rank: its stack, its open collective and its process's state."""

import re
from collections import defaultdict
from typing import Any

from outrider.diagnose.verdict import Evidence

View = dict[str, Any]
Frame = dict[str, Any]

_LIBRARY = re.compile(r"^<|/(site|dist)-packages/|/lib(64)?/python\d|/outrider/worker/")
_COLLECTIVE_CODE = re.compile(
    r"/torch/distributed/(distributed_c10d|rendezvous)\.py|/horovod/|/gen_collective_ops\.py"
    r"|/jax/(_src/distributed|experimental/multihost_utils)\.py"
    r"|/tensorflow/python/distribute/(collective_all_reduce_strategy|cross_device_ops)\.py"
)
_MPI_CALL = re.compile(
    r"(?i)comm\w*\.(barrier|bcast|(all)?reduce|(all)?gatherv?|scatterv?|alltoall|send|recv)\("
)
_SERVING = re.compile(r"select|poll|accept|run_forever|serve\w*|wait_for_termination")
_SERVER_THREAD = re.compile(r"accept|run_forever|run_until_complete|_?serve\w*")
_SAVING = re.compile(r"(?i)(^|_)(save|checkpoint|ckpt)(s?$|_)")
_PROMPT_CODE = re.compile(r"/(i?pdb|bdb|cmd|code|getpass)\.py$")


def own_frames(frames: list[Frame]) -> list[Frame]:
    """The frames in the job's own code, outermost first."""
    return [frame for frame in frames if not _LIBRARY.search(frame["file"])]


def place(frames: list[Frame]) -> Frame | None:
    """The frame that a person would look at first."""
    return (own_frames(frames) or frames)[-1] if frames else None


def evidence(frame: Frame) -> Evidence:
    return Evidence(frame["file"], frame["line"] or 0, frame.get("text") or frame["function"])


def waits_in(view: View) -> str | None:
    """The collective that the rank is waiting in."""
    if view.get("state") == "stopped":
        return None
    if view.get("pending"):
        return str(view["pending"]["name"])
    for frame in view["frames"]:
        if _COLLECTIVE_CODE.search(frame["file"]):
            return None if frame["function"] == "destroy_process_group" else frame["function"]
    call = view["frames"] and _MPI_CALL.search(view["frames"][-1].get("text", ""))
    return call[1] if call else None


def is_exiting(view: View) -> bool:
    """Whether its program is over, and only Python's own shutdown is left."""
    outermost = [frame["function"] for frame in view["frames"][:1]]
    return bool(view.get("exiting") or view.get("finished") or outermost == ["_shutdown"])


def in_framework(view: View) -> bool:
    return any(
        re.search("/(torch|tensorflow|jax)/", frame["file"]) for frame in view["frames"][-1:]
    )


def is_serving(view: View, *, any_thread: bool) -> bool:
    """Whether it listens on a port and waits for requests."""
    if not view.get("listening") or waits_in(view):
        return False
    others = [thread["frames"] for thread in view.get("threads", []) if any_thread]
    if any(_SERVER_THREAD.fullmatch(frame["function"]) for frames in others for frame in frames):
        return True
    if not view["frames"]:
        return "wakeups" not in view and "state" not in view  # Not Python, so the port must do.
    frame = view["frames"][-1]
    in_loop = "/asyncio/" in frame["file"] or ".accept(" in frame.get("text", "")
    serves = any(f["function"] == "wait_for_termination" for f in view["frames"])
    waits_for_child = any("/multiprocessing/" in f["file"] for f in view["frames"])
    return bool(in_loop or serves or _SERVING.fullmatch(frame["function"])) and not waits_for_child


def is_prompting(view: View) -> bool:
    return bool(view.get("prompting")) or any(
        _PROMPT_CODE.search(frame["file"]) and _LIBRARY.search(frame["file"])
        for frame in view["frames"][-3:]
    )


def is_saving(view: View) -> bool:
    """Whether it is writing a checkpoint. Activation checkpointing is something else."""
    return any(
        _SAVING.search(frame["function"]) and "/torch/utils/" not in frame["file"]
        for frame in view["frames"]
    )


def group_by_stack(views: list[View]) -> list[dict[str, Any]]:
    """One entry for each distinct stack, with its `ranks`; the smallest group first."""
    groups: dict[object, list[View]] = defaultdict(list)
    for view in sorted(views, key=lambda view: view["rank"]):
        lines = tuple((frame["file"], frame["line"]) for frame in view["frames"])
        groups[lines, waits_in(view), view.get("state")].append(view)
    return [
        {**same[0], "ranks": [view["rank"] for view in same], "waits_in": waits_in(same[0])}
        for same in sorted(groups.values(), key=len)
    ]
