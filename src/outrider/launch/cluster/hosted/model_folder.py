"""Proves that the driver and the workers share the model's folder, before hours go into the model.

A path that merely exists everywhere may be a different disk on each, so the driver leaves a mark
there that every worker must find. URLs are those of `pyarrow.fs`: hdfs://, s3://, gs://, file://.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from outrider.errors import OutriderError

LATE_S = 3


class Mark(NamedTuple):
    folder: str
    name: str


@contextmanager
def marked(folder: str) -> Iterator[Mark]:
    """Make the folder if need be, and keep a mark in it."""
    if "://" not in folder and not os.path.isabs(folder):
        raise OutriderError(
            f"the model folder {folder} is relative, and workers run in folders of their own",
            "Give an absolute path or a URL.",
        )
    mark = Mark(folder, f".outrider-{os.urandom(6).hex()}")
    with _opened(folder, "the driver") as (files, path):
        files.create_dir(path)
        files.open_output_stream(f"{path}/{mark.name}").close()
    try:
        yield mark
    finally:
        with suppress(OSError):
            files.delete_file(f"{path}/{mark.name}")


def check(mark: Mark, rank: str) -> None:
    who = f"{rank} on {os.uname().nodename}"
    with _opened(mark.folder, who) as (files, path):
        deadline = time.monotonic() + LATE_S
        while not files.get_file_info(f"{path}/{mark.name}").is_file:
            if time.monotonic() > deadline:
                raise OSError("what the driver wrote there cannot be seen")
            time.sleep(0.2)
        files.open_output_stream(own := f"{path}/{mark.name}-{rank}").close()
        files.delete_file(own)


@contextmanager
def _opened(folder: str, who: str) -> Iterator[tuple[Any, str]]:
    from pyarrow import fs

    from outrider.record.masking import mask

    try:
        local = "://" not in folder
        yield (fs.LocalFileSystem(), folder) if local else fs.FileSystem.from_uri(folder)
    except (OSError, ValueError) as error:
        raise OutriderError(
            mask(f"{who} cannot use the model folder {folder}: {error}"),
            "Choose storage that the driver and all workers share, and give them access to it.",
        ) from None
