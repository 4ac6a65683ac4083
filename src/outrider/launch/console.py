"""Shows the ranks' output live: labelled, in whole lines, folded, with their progress bars."""

import os
import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from outrider.launch.outlet import Outlet
from outrider.record.ranks import rank_ranges

FOLD_S = 0.25  # How long a line waits for the same line from other ranks.
FLOOD_LINES = 500  # With this many waiting, lines are only labelled.
MAX_LINE = 4 << 20
MAX_BARS = 8
PIPED_BAR_S = 10
_REDRAWN = re.compile(rb"(?m)^[^\n]*\r(?=[^\r\n])")
_MOVES = re.compile(rb"\x1b\[[0-9;?]*[A-HJKSTfhl]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_PROMPT = re.compile(rb"[:?>)\]$#] ?$")

Source = tuple[int, str]


@dataclass
class _Line:
    number: int
    stream: str
    text: bytes
    due: float
    ranks: list[int] = field(default_factory=list)


class Console:
    """Call `tick` a few times a second. A job of one process is passed through untouched."""

    def __init__(self, *, fold: bool, prompting_rank: int | None) -> None:
        errors = Outlet(2)
        shared = os.path.sameopenfile(1, 2)
        self._outlets = {"out": errors if shared else Outlet(1), "err": errors}
        self._fold, self._prompting_rank = fold, prompting_rank
        self._labels: dict[int, str] = {}
        self._partial: dict[Source, bytearray] = defaultdict(bytearray)
        self._shown_at: dict[Source, float] = {}
        self._waiting: deque[_Line] = deque()
        self._by_text: dict[tuple[str, bytes], deque[_Line]] = defaultdict(deque)
        self._last_line: dict[int, int] = {}
        self._lines = 0
        self._bars: list[str] = []
        self._open: Source | None = None  # Whose unfinished line the cursor stands in.

    def begin(self, labels: dict[int, str]) -> None:
        self._labels = labels

    @property
    def holds_text(self) -> bool:
        return bool(self._waiting) or any(self._partial.values())

    def terminal(self) -> list[int] | None:
        """The rows and columns to give a lone process a terminal of its own with."""
        if len(self._labels) == 1 and all(o.is_terminal for o in self._outlets.values()):
            return list(reversed(os.get_terminal_size(2)))
        return None

    def output(self, rank: int, stream: str, data: bytes) -> None:
        source = (rank, stream)
        if len(self._labels) == 1:
            self._outlets[stream].write(data)
            if self._outlets[stream] is self._outlets["err"]:
                self._open = None if data.endswith(b"\n") else source
            return
        partial = self._partial[source]
        lines, newline, rest = data.rpartition(b"\n")
        if newline:
            self._take(source, bytes(partial) + lines)
            partial.clear()
            self._shown_at.pop(source, None)
        partial += rest
        if (redrawn := partial.rfind(b"\r", max(len(partial) - len(rest) - 1, 0), -1)) > 0:
            del partial[:redrawn]
        if len(partial) > MAX_LINE:
            self._take(source, bytes(partial))
            partial.clear()

    def say(self, text: str) -> None:
        """Print our own words, after all that the ranks have said so far."""
        self._release(float("inf"))
        self._print("err", f"{text}\n".encode(errors="replace"), essential=True)

    def tick(self) -> None:
        now = time.monotonic()
        self._release(now)
        bars = []
        for source, partial in sorted(self._partial.items()):
            if not partial:
                continue
            if not self._outlets[source[1]].is_terminal:
                if b"\r" in partial and now - self._shown_at.setdefault(source, now) > PIPED_BAR_S:
                    self._shown_at[source] = now
                    self._take(source, bytes(partial))
            elif (
                source[0] == self._prompting_rank
                and b"\r" not in partial
                and _PROMPT.search(partial)
            ):
                self._release(float("inf"))
                label = b"" if self._open == source else self._label([source[0]])
                self._print(source[1], label + partial, source)
                self._open = source
                partial.clear()
            else:
                bars.append(self._label([source[0]]) + _visible(bytes(partial[-2000:])))
        if not self._open and self._outlets["err"].is_terminal:
            self._draw([bar.decode(errors="replace") for bar in bars[:MAX_BARS]])

    def finish(self, rank: int) -> None:
        """A rank has ended, so its unfinished lines are as whole as they will get."""
        for source in ((rank, "out"), (rank, "err")):
            if partial := self._partial.pop(source, None):
                self._take(source, bytes(partial))

    def close(self) -> None:
        for rank, _ in list(self._partial):
            self.finish(rank)
        self._release(float("inf"))
        self._draw([])
        for outlet in dict.fromkeys(self._outlets.values()):
            outlet.close()

    def _take(self, source: Source, lines: bytes) -> None:
        rank, stream = source
        if b"\r" in lines or b"\x1b" in lines:
            lines = _visible(lines)
        if self._open == source:  # The rest of a prompt's line has its label already.
            first, newline, lines = lines.partition(b"\n")
            self._print(stream, first + b"\n", source)
            if not newline:
                return
        if not self._fold or len(self._waiting) + lines.count(b"\n") >= FLOOD_LINES:
            self._release(float("inf"))
            label = self._label([rank])
            self._print(stream, label + lines.replace(b"\n", b"\n" + label) + b"\n")
            return
        due = time.monotonic() + FOLD_S
        for text in lines.split(b"\n"):
            # Joining a line that comes before this rank's last would reorder its output.
            twins, last = self._by_text[stream, text], self._last_line.get(rank, 0)
            line = next((twin for twin in twins if twin.number > last), None)
            if line is None:
                self._lines += 1
                line = _Line(self._lines, stream, text, due)
                twins.append(line)
                self._waiting.append(line)
            line.ranks.append(rank)
            self._last_line[rank] = line.number
        self._release(0)

    def _release(self, now: float) -> None:
        stream, batch = "", b""
        while self._waiting and (
            self._waiting[0].due <= now or len(self._waiting[0].ranks) == len(self._labels)
        ):
            line = self._waiting.popleft()
            twins = self._by_text[line.stream, line.text]
            twins.popleft()
            if not twins:
                del self._by_text[line.stream, line.text]
            if batch and line.stream != stream:
                self._print(stream, batch)
                batch = b""
            stream = line.stream
            batch += self._label(line.ranks) + line.text + b"\n"
        if batch:
            self._print(stream, batch)

    def _label(self, ranks: list[int]) -> bytes:
        numbered = [rank for rank in ranks if self._labels[rank].isdigit()]
        named = [self._labels[rank] for rank in sorted(set(ranks) - set(numbered))]
        return f"[{','.join([*rank_ranges(numbered), *named])}] ".encode()

    def _print(
        self, stream: str, data: bytes, source: Source | None = None, *, essential: bool = False
    ) -> None:
        outlet = self._outlets[stream]
        if outlet is self._outlets["err"] or outlet.is_terminal:
            self._draw([])
            data = b"\n" + data if self._open and self._open != source else data
            self._open = None
        outlet.write(data, essential=essential)

    def _draw(self, bars: list[str]) -> None:
        """Redraw the unfinished lines at the foot of the terminal, and go back to their top."""
        if bars != self._bars:
            self._bars = bars
            # With wrapping off, a bar wider than the terminal stays one row.
            rows = "".join(f"{_COLOURS.sub('', bar)}\n" for bar in bars)
            drawing = f"\x1b[?7l{rows}\x1b[?7h\x1b[{len(bars)}A" if bars else ""
            self._outlets["err"].write(f"\r\x1b[J{drawing}".encode(), essential=True)


def _visible(lines: bytes) -> bytes:
    """What would be left on a terminal of lines that redraw themselves."""
    return _REDRAWN.sub(b"", _MOVES.sub(b"", lines)).replace(b"\r", b"")
