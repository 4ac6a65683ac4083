"""Shows each step's jobs: as bars on a terminal, and as a few plain lines anywhere else."""

import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from outrider.report.text import clean

LINE_EVERY_S = 60


@dataclass
class Count:
    total: int = 0
    done: int = 0
    reused: int = 0
    failed: int = 0

    @property
    def ended(self) -> int:
        return self.done + self.reused + self.failed


class Progress:
    def __init__(self) -> None:
        self._bars: dict[str, Any] = {}
        self._said: dict[str, tuple[float, str]] = {}

    def show(self, counts: dict[str, Count], running: list[str], last: bool = False) -> None:
        active = Counter(running)
        with suppress(OSError):  # Nobody is reading any more, and the jobs go on.
            for step, count in counts.items():
                state = (
                    f"{count.done:,} done, {active[step]:,} running, "
                    f"{count.reused:,} reused, {count.failed:,} failed"
                )
                if sys.stderr.isatty():
                    self._bar(step, count, state)
                else:
                    self._line(step, count, state, last)
            for bar in self._bars.values() if last else ():
                bar.close()

    def _bar(self, step: str, count: Count, state: str) -> None:
        from tqdm import tqdm

        if step not in self._bars:
            self._bars[step] = tqdm(bar_format=" ", dynamic_ncols=True, position=len(self._bars))
        bar = self._bars[step]
        bar.desc, bar.n, bar.total = f"{clean(step):12}", count.ended, count.total
        bar.bar_format = "{desc} {n_fmt:>5}/{total_fmt:<5} |{bar:12}| " + state
        bar.refresh()

    def _line(self, step: str, count: Count, state: str, last: bool) -> None:
        now = time.monotonic()
        when, said = self._said.setdefault(step, (now, ""))
        finished = count.ended == count.total and not said
        if state != said and (last or finished or now - when > LINE_EVERY_S):
            self._said[step] = now, state
            print(f"{clean(step)} {count.ended:,}/{count.total:,}: {state}", file=sys.stderr)
