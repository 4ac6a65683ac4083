"""The content of files and directories, read no more often than is safe."""

import asyncio
import hashlib
import os
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

T = TypeVar("T")

LARGE = 1 << 20  # A smaller file is read in every run; a larger one's digest is remembered.
ABSENT = "absent"


class Content(NamedTuple):
    digest: str
    stamp: str
    """Changes with every write, even one that restores the size, the date and the bytes."""


class _Known(NamedTuple):
    content: Content
    checked: float
    settled: bool


class _Slow(Exception):
    """The event loop met a file that is too large to read there."""


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def stamp_of(status: os.stat_result) -> str:
    return (
        f"{status.st_dev}-{status.st_ino}-{status.st_size}"
        f"-{status.st_mtime_ns}-{status.st_ctime_ns}"
    )


class Digests:
    """`folder` remembers large files' digests from run to run, by their stamps."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._known: dict[str, _Known] = {}
        self._reading: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._loop_thread: int | None = None
        self.stopped = False

    async def run(self, work: Callable[[], T]) -> T:
        """Call `work` here or, if it has a large file to read, again on a thread."""
        self._loop_thread = threading.get_ident()
        try:
            return work()
        except _Slow:
            pass
        finally:
            self._loop_thread = None
        return await asyncio.to_thread(work)

    def of(self, path: str, since: float, around: tuple[tuple[int, int], ...] = ()) -> Content:
        """The content as it was at some moment after `since`. Links are followed."""
        known = self._known.get(path)
        if known and known.checked > since:
            return known.content
        checked, settled = time.monotonic(), False
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                if (identity := (status.st_dev, status.st_ino)) in around:
                    return Content(f"loop {around[::-1].index(identity)}", "")
                content = self._directory(path, since, (*around, identity))
            elif known and known.settled and known.content.stamp == stamp_of(status):
                content, settled = known.content, True
            else:
                settled = _unsettled_for(status) <= 0
                content = Content(self._file(path, status), stamp_of(status))
        except (FileNotFoundError, NotADirectoryError):
            content = Content(ABSENT, "")
        except OSError:  # What cannot be read is never the same twice.
            content, settled = Content(os.urandom(16).hex(), ""), False
        self._known[path] = _Known(content, checked, settled)
        return content

    def _directory(self, path: str, since: float, around: tuple[tuple[int, int], ...]) -> Content:
        names = sorted(os.listdir(path))
        children = [self.of(f"{path}/{name}", since, around) for name in names]
        listing = "".join(
            f"{n}\0{child.digest}\0" for n, child in zip(names, children, strict=True)
        )
        stamps = " ".join(child.stamp for child in children)
        return Content("d" + digest_text(listing), digest_text(stamps))

    def _file(self, path: str, status: os.stat_result) -> str:
        if not stat.S_ISREG(status.st_mode):
            return f"special {stat.S_IFMT(status.st_mode)}"
        kind = "x" if status.st_mode & stat.S_IXUSR else "f"
        if status.st_size < LARGE:
            return kind + self._read(path, status.st_size)
        note = f"{self._folder}/{stamp_of(status)}"
        if digest := _recall(note):
            return kind + digest
        if self._loop_thread == threading.get_ident():
            raise _Slow
        with self._reading[note]:
            if not (digest := _recall(note)):
                time.sleep(max(_unsettled_for(status), 0))
                digest = self._read(path, status.st_size)
                with suppress(OSError):
                    if stamp_of(os.stat(path)) == stamp_of(status):
                        os.symlink(digest, note)  # Appears whole or not at all.
        return kind + digest

    def _read(self, path: str, size: int) -> str:
        hasher = hashlib.sha256()
        file = os.open(path, os.O_RDONLY)
        try:
            while block := os.read(file, min(size + 4096, 4 * LARGE)):
                if self.stopped:
                    raise asyncio.CancelledError
                hasher.update(block)
        finally:
            os.close(file)
        return hasher.hexdigest()


def _recall(note: str) -> str | None:
    try:
        return os.readlink(note)
    except OSError:
        return None


def _unsettled_for(status: os.stat_result) -> float:
    """How long a write could leave the stamp as it is, in one tick of the disk's clock."""
    tick = 0.05 if status.st_ctime_ns % 1_000_000_000 else 2.05
    return min(status.st_ctime + tick - time.time(), tick)
