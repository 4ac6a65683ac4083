"""Measures and prunes the store."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass

from outrider.flow.reuse.store import Store, remove


@dataclass
class Usage:
    jobs: int
    work_seconds: float
    bytes: int


def usage(store: Store) -> Usage:
    found = (store.read(name.removesuffix(".json")) for name in os.listdir(store.jobs))
    seconds = [entry["seconds"] for entry in found if entry]
    return Usage(len(seconds), sum(seconds), _size(str(store.path), set()))


def prune(store: Store, unused_days: float | None, most_bytes: int | None) -> None:
    """Drop the jobs unused for so long, then the least recently used until the rest fit."""
    oldest = 0 if unused_days is None else time.time() - unused_days * 86400
    with store.alone():
        kept: set[str] = set()
        counted: set[int] = set()
        size = 0
        for file in sorted(os.scandir(store.jobs), key=lambda file: -file.stat().st_mtime):
            entry = store.read(file.name.removesuffix(".json"))
            if entry and file.stat().st_mtime >= oldest:
                if most_bytes is not None:
                    size += _size(file.path, counted)
                    size += _size(f"{store.outputs}/{entry['tree']}", counted)
                if most_bytes is None or size <= most_bytes:
                    kept.add(entry["tree"])
                    continue
            remove(file.path)
        for tree in set(os.listdir(store.outputs)) - kept:
            remove(f"{store.outputs}/{tree}")
        for note in list(os.scandir(store.digests)):
            if not kept or note.stat(follow_symlinks=False).st_mtime < oldest:
                remove(note.path)
        for leftover in os.listdir(store.work):
            remove(f"{store.work}/{leftover}")


def _size(path: str, counted: set[int]) -> int:
    """Bytes on disk, with shared files counted once. A live run may remove files meanwhile."""
    size = 0
    with suppress(OSError):
        status = os.lstat(path)
        if status.st_ino not in counted:
            counted.add(status.st_ino)
            size = status.st_blocks * 512
            if not os.path.islink(path):
                size += sum(_size(f"{path}/{name}", counted) for name in os.listdir(path))
    return size
