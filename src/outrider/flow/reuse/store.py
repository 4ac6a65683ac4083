"""The reuse store on disk. Each change is one rename, so a crash at any moment leaves it sound."""

import fcntl
import json
import os
import shutil
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from outrider.errors import OutriderError
from outrider.flow.values import Object

FORMAT = 1
_FOLDERS = ("jobs", "outputs", "digests", "work")


def store_folder(chosen: Path | None) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    default = os.environ.get("OUTRIDER_STORE") or os.path.join(state, "outrider", "store")
    return Path(os.path.realpath(chosen or default))


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.jobs, self.outputs, self.digests, self.work = (f"{path}/{name}" for name in _FOLDERS)
        self._marker = path / f"format-{FORMAT}"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = os.listdir(path)
        if newer := [name for name in names if name.startswith("format-") and name != "format-1"]:
            raise OutriderError(
                f"the store {path} has {newer[0]}, and this release reads {self._marker.name}",
                "Upgrade Outrider, or choose another folder with --store.",
            )
        if self._marker.name not in names:
            if set(names) - {"lost+found"}:
                raise OutriderError(
                    f"{path} is neither a store nor empty", "Choose another folder with --store."
                )
            self._marker.touch(0o600)
            with suppress(PermissionError):
                path.chmod(0o700)
        for name in _FOLDERS:
            (path / name).mkdir(mode=0o700, exist_ok=True)

    def read(self, key: str) -> Object | None:
        try:
            with open(f"{self.jobs}/{key}.json", "rb") as file:
                entry = json.loads(file.read())
        except (OSError, ValueError):
            return None
        whole = isinstance(entry, dict) and {"outputs", "tree", "uses", "seconds"} <= set(entry)
        return entry if whole else None

    def write(self, key: str, entry: Object, draft: str) -> None:
        with open(draft, "wb", buffering=0) as file:
            text = json.dumps(entry).encode()
            while text:
                text = text[file.write(text) :]
        os.rename(draft, f"{self.jobs}/{key}.json")

    def touch(self, key: str) -> None:
        with suppress(OSError):
            os.utime(f"{self.jobs}/{key}.json")

    @contextmanager
    def workspace(self) -> Iterator[str]:
        """A folder for one run's jobs. What killed runs of this host left behind goes first."""
        host = socket.gethostname()
        folder = f"{self.work}/{os.urandom(6).hex()}-{host}"
        with ExitStack() as held:
            _lock(held, self._marker, fcntl.LOCK_SH)
            for name in os.listdir(self.work):
                if name.partition("-")[2] == host:
                    with ExitStack() as trial:
                        if _lock(trial, f"{self.work}/{name}.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
                            _clear(f"{self.work}/{name}")
            _lock(held, f"{folder}.lock", fcntl.LOCK_EX)
            os.mkdir(folder)
            try:
                yield folder
            finally:
                _clear(folder)

    @contextmanager
    def alone(self) -> Iterator[None]:
        with ExitStack() as held:
            locked = _lock(held, self._marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if locked is False or (locked is None and os.listdir(self.work)):
                raise OutriderError(
                    f"a workflow is using the store {self.path}", "Prune it when that has ended."
                )
            yield


def remove(path: str) -> None:
    """Delete what can be deleted, even where a job has made its folders read-only."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        return
    except OSError:
        shutil.rmtree(path, ignore_errors=True)
        if os.path.isdir(path):
            unlock_folders(path)
            shutil.rmtree(path, ignore_errors=True)


def unlock_folders(path: str) -> None:
    with suppress(OSError):
        os.chmod(path, os.stat(path).st_mode | stat.S_IRWXU)
        for entry in os.scandir(path):
            if entry.is_dir(follow_symlinks=False):
                unlock_folders(entry.path)


def _clear(workspace: str) -> None:
    remove(workspace)
    remove(f"{workspace}.lock")


def _lock(stack: ExitStack, path: str | Path, mode: int) -> bool | None:
    """Hold a lock until `stack` closes. False: another has it. None: the disk has no locks."""
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    stack.callback(os.close, file)
    try:
        fcntl.flock(file, mode)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
