"""The blocks in which workflow engines report a failed task: its script, and its output."""

import re
from dataclasses import dataclass
from typing import Literal

from outrider.logs.windows import AHEAD, Window

Content = Literal["script", "output", "stdout", "reason", "preface"]
"""A `preface` tells how the job ended, and stands before the job's output."""

_BLOCKS: tuple[tuple[str, str, Content], ...] = (
    (r"Command executed(?: \[.*\])?:\r?\n", r"Command exit status:", "script"),  # Nextflow
    (r"Command (?:error|wrapper):\r?\n", r"\n\S*Work dir:|\n\r?\n\S", "output"),
    (r"Command output:\r?\n", r"\n\r?\n\S", "stdout"),
    (r"\nCaused by:\r?\n", r"\n\r?\n", "reason"),
    (
        r"    shell:\r?\n",
        r"\(one of the commands|\(command exited|\n\r?\n\S",
        "script",
    ),  # Snakemake
    (r"Command ' ?set -euo pipefail;", r"' returned non-zero|' died with", "script"),
    (r"Logfile \S+:\r?\n", r"\n={20,}\r?\n\r?\n|\n\[\w{3} \w{3} ", "output"),
    (r"# LSBATCH: User input", r"\n-{40}", "script"),  # LSF
    (r"Sender: LSF System", r"The output \(if any\) follows", "preface"),
    (r"Log from job .* follows:\r?\n=========>", r"<=========", "output"),  # Toil
    (r"\) error log:", r"\n\S+ (?:INFO|WARNING|ERROR) \[", "output"),  # Arvados
)
OPENINGS = [opening for opening, _, _ in _BLOCKS]


@dataclass(frozen=True)
class Block:
    content: Content
    start: int
    end: int


def read_block(window: Window, at: int, index: int) -> Block:
    """The block whose opening, `OPENINGS[index]`, ends at `at`."""
    _, closing, content = _BLOCKS[index]
    limit = min(len(window.data), at + AHEAD)
    found = re.compile(closing.encode()).search(window.data, at, limit)
    unclosed = at if content in ("script", "preface") else limit
    return Block(content, at + 1, found.start() if found else unclosed)
