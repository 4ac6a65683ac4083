"""Writes a run folder. No failure to write ever reaches the job."""

import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from outrider.errors import OutriderError
from outrider.record import provenance
from outrider.record.reader import EVENTS, FORMAT, HEADER, SAMPLES, Run
from outrider.record.store import runs_folder

KEPT_TAIL = 256 * 1024  # Of each file that cannot be written, this much stays in memory.
OPEN_FILES = 128


class Recorder:
    """Appends to the files of a new run. Not for use from several threads at once."""

    def __init__(self, kind: str, command: Sequence[str], folder: Path | None = None) -> None:
        self.started = time.time()
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(self.started))
        self.id = f"{stamp}-{int(self.started % 1 * 1000):03}{os.urandom(2).hex()}"
        self._files: dict[str, int] = {}
        self._unsaved: dict[str, bytearray] = {}
        self.path = self._claim(folder)
        header = {"format": FORMAT, "id": self.id, "kind": kind, "started": self.started}
        self.append(HEADER, _line(header | provenance.describe(command)))

    def event(self, type: str, t: float | None = None, **fields: object) -> None:
        self.append(EVENTS, _line({"t": t or time.time(), "type": type, **fields}))

    def span(self, name: str, start: float, end: float, **attributes: object) -> None:
        """Note an interval that the launcher saw. `attempt` is one of the attributes."""
        self.event("span", t=end, name=name, start=start, **attributes)

    def sample(self, **fields: object) -> None:
        self.append(SAMPLES, _line({"t": time.time(), **fields}))

    def append(self, name: str, data: bytes) -> int | None:
        """Add to a file of the run. Return the offset of `data`, or None if it was not saved."""
        try:
            file = self._open(name)
            offset = os.lseek(file, 0, os.SEEK_END)
            if name in self._unsaved:
                # The disk has room again. What was held back starts on a line of its own.
                offset += _write(file, b"\n" + self._unsaved[name])
                del self._unsaved[name]
            _write(file, data)
        except OSError as error:
            self._hold(name, data, error)
            return None
        return offset

    def read(self) -> Run:
        """The record so far, with whatever could not be saved."""
        return Run(self.path, {name: bytes(tail) for name, tail in self._unsaved.items()})

    def close(self) -> None:
        while self._files:
            with suppress(OSError):
                os.close(self._files.popitem()[1])

    def _claim(self, chosen: Path | None) -> Path:
        listed = runs_folder() / self.id
        try:
            path = _create(chosen.absolute() if chosen else listed)
        except OSError as error:
            path = Path(os.environ.get("TMPDIR") or "/tmp", f"outrider-{self.id}")
            _warn(f"cannot write {chosen or listed} ({error.strerror}); the record goes to {path}")
            with suppress(OSError):
                _create(path)
        if path != listed:
            with suppress(OSError):
                listed.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                listed.symlink_to(path)
        return path

    def _open(self, name: str) -> int:
        if name not in self._files:
            if len(self._files) >= OPEN_FILES:
                os.close(self._files.pop(next(iter(self._files))))
            path = self.path / name
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._files[name] = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        return self._files[name]

    def _hold(self, name: str, data: bytes, error: OSError) -> None:
        if not self._unsaved:
            _warn(f"cannot write the record in {self.path} ({error.strerror}); the job goes on")
        tail = self._unsaved.setdefault(name, bytearray())
        tail += data
        if name != EVENTS:
            del tail[:-KEPT_TAIL]


def _create(path: Path) -> Path:
    """Make a private run folder. Of two launchers given one folder, only the first gets it."""
    taken = OutriderError(
        f"{path} is not an empty folder, and a run never overwrites anything",
        "Choose a new or empty folder for --run-dir.",
    )
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise taken
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        (path / EVENTS).touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        raise taken from None
    with suppress(PermissionError):  # A volume that someone else owns: our files are private still.
        path.chmod(0o700)
    return path


def _write(file: int, data: bytes) -> int:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file, rest) :]
    return len(data)


def _line(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=str).encode() + b"\n"


def _warn(text: str) -> None:
    with suppress(OSError):
        print(f"outrider: {text}", file=sys.stderr, flush=True)
