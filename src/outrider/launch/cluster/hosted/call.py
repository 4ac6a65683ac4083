"""The rank of a job that is a function: `python -m` of this calls it, and saves its result."""

import atexit
import gc
import io
import linecache
import marshal
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType

import outrider
from outrider.errors import OutriderError
from outrider.launch.cluster.hosted import model_folder
from outrider.launch.cluster.hosted.model_folder import Mark

PROBLEM = "problem"


def pack(function: Callable[..., object], arguments: Sequence[object], mark: Mark | None) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """Keeps each function's file and source, for tracebacks and for TensorFlow's AutoGraph."""

        def reducer_override(self, value: object) -> object:
            if not isinstance(value, CodeType):
                return super().reducer_override(value)
            sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)

    sources: dict[str, list[str]] = {}
    cargo = io.BytesIO()
    try:
        Pickler(cargo).dump((function, arguments, mark))
    except Exception as error:  # Whatever an object's own way of pickling raises.
        raise OutriderError(
            f"the function or its arguments cannot be sent to the workers ({error})",
            "Make sessions, clients, locks and open files inside the function.",
        ) from error
    pickle.dump(sources, cargo)
    return cargo.getvalue()


def main() -> None:
    from outrider.engines import seat

    succeeded = threading.Event()
    atexit.register(_leave, succeeded)  # Registered first, so it runs after the function's own.
    folder, context = Path(os.environ[seat.FOLDER_VARIABLE]), outrider.context()
    name, results = f"{context.role}-{context.index}", folder / seat.RESULTS
    # Files shipped by addPyFile or upload_file are on the path of the engine's own worker.
    paths = map(os.fsdecode, (folder / seat.PATHS).read_bytes().split(b"\0"))
    sys.path += [path for path in paths if path not in sys.path]
    with open(folder / seat.CARGO, "rb") as cargo:
        function, arguments, mark = pickle.load(cargo)
        for file, lines in pickle.load(cargo).items():
            linecache.cache[file] = 0, None, lines, file
    try:
        if mark:
            model_folder.check(mark, name)
    except OutriderError as error:
        (results / f"{PROBLEM}-{name}").write_bytes(pickle.dumps(error))
        raise
    if seat.MOST_ROWS_VARIABLE in os.environ:
        from outrider.launch.cluster.hosted.feed import Feed

        arguments = (Feed(folder / seat.DATA, int(os.environ[seat.MOST_ROWS_VARIABLE])), *arguments)
    value = None
    try:
        value = function(*arguments)
    except SystemExit as leaving:
        if leaving.code:
            raise
    import cloudpickle

    (results / name).write_bytes(cloudpickle.dumps(value))
    succeeded.set()


def _leave(succeeded: threading.Event) -> None:
    """Skip the interpreter's teardown, as multiprocessing does: gloo's threads can abort it."""
    if succeeded.is_set():
        gc.collect()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


if __name__ == "__main__":
    main()
