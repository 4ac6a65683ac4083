"""Works out which span lies inside which, and which of them the end had to wait for.

No source gives parents, so they come from time. Within a track a span is the child of the one
around it. The spans of another thread or process are guests of the ones that they ran under.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from operator import attrgetter

from outrider.record.spans import NO_EXTRA, Span, Track
from outrider.timeline.trace import Interval, Trace, ready_at

OVERHANG = 0.1  # So much of a child may lie past its parent's end: "ready" precedes returning.
TOGETHER = 0.05  # Ranks that end within this share of the whole end together.
DEEPEST = 500
NEIGHBOURS = 4  # How many earlier processes of a rank or stage are tried as a track's host.

START = attrgetter("start")
END = attrgetter("end")
TRACK = attrgetter("track")

Piece = tuple[Span | None, float, float]


class Tree:
    def __init__(self, trace: Trace) -> None:
        self.root = Span("", trace.start, trace.end, Track(), NO_EXTRA)
        self.children: dict[Span, list[Span]] = defaultdict(list)
        """Each span's inner spans on its own track, in order."""
        self.guests: dict[Span, list[Span]] = defaultdict(list)
        self.tops = {track: self._nest(spans) for track, spans in by_track(trace.spans)}
        self._adopt()
        self._waited_for = {span: _Guests(guests) for span, guests in self.guests.items()}

    def inside(self, spans: list[Span]) -> Iterator[Span]:
        """The children and the guests of all of them."""
        groups = chain(map(self.children.get, spans), map(self.guests.get, spans))
        return chain.from_iterable(filter(None, groups))

    def pieces(self, span: Span, low: float, high: float) -> Iterator[Piece]:
        """Divide a stretch of a span among what it was waiting for. None is the span itself.

        Its own thread's phases come first. Between them it can only have been waiting for a
        guest, and of those for the one that ended last.
        """
        guests, children = self._waited_for.get(span), self.children.get(span, ())
        first = max(bisect_left(children, low, key=START) - 1, 0) if low > span.start else 0
        for at in range(first, len(children)):
            child = children[at]
            if child.start > high:
                break
            if child.end < low:
                continue
            if child.start > low:
                yield from guests.fill(low, child.start) if guests else [(None, low, child.start)]
                low = child.start
            end = child.end if child.end < high else high
            yield child, low, end
            low = end
        if low < high:
            yield from guests.fill(low, high) if guests else [(None, low, high)]

    def self_time(self, span: Span) -> float:
        if span in self.guests or (span.extra and _served(span)):
            end = ready_at(span) if _served(span) else span.end
            return sum(b - a for s, a, b in self.pieces(span, span.start, end) if s is None)
        reached, high, left = span.start, span.end, 0.0
        for child in self.children.get(span, ()):
            if child.start > reached:
                left += child.start - reached
            if child.end > reached:
                reached = child.end
        return left + high - reached if high > reached else left

    def follow(self, slow: Track) -> None:
        """Lead the critical path through a straggler. Its peers end with it, but by waiting."""
        tops = self.guests[self.root]
        peers = [s for s in tops if (s.track.attempt, s.track.stage) == (slow.attempt, slow.stage)]
        if own := [span for span in peers if span.track.rank == slow.rank]:
            limit = max(map(END, own)) + TOGETHER * (self.root.end - self.root.start)
            others = {s for s in peers if s.track.rank not in (None, slow.rank) and s.end <= limit}
            self._waited_for[self.root] = _Guests([s for s in tops if s not in others])

    def critical(self) -> dict[Span, float]:
        """The spans on the critical path, each with the time there that is its own."""
        own: dict[Span, float] = {}
        todo = [(self.root, self.root.start, self.root.end)]
        children, guests = self.children, self.guests
        while todo:
            span, low, high = todo.pop()
            for inner, start, end in self.pieces(span, low, high):
                if inner in children or inner in guests:
                    todo.append((inner, start, end))
                else:
                    owner = inner or span
                    own[owner] = own.get(owner, 0.0) + (end - start)
        return own

    def _nest(self, spans: list[Span]) -> list[Span]:
        tops: list[Span] = []
        stack: list[Span] = []
        children = self.children
        for span in spans:
            while stack:
                outer = stack[-1]
                if span.start < outer.end and (span.end <= outer.end or _fits(span, outer)):
                    children[outer].append(span)
                    break
                stack.pop()
            else:
                tops.append(span)
            if len(stack) < DEEPEST:
                stack.append(span)
        return tops

    def _adopt(self) -> None:
        """Put each track under its process's first thread, its parent, or its rank or stage."""
        first: dict[object, Track] = {}
        units: dict[object, list[Track]] = defaultdict(list)
        names: dict[Track, set[str]] = {}
        for track, tops in sorted(self.tops.items(), key=lambda t: (t[1][0].start, -t[1][0].end)):
            here = (track.attempt, track.host)
            unit = (track.attempt, track.rank, track.stage, track.replica or 0)
            hosts = [first.get((*here, track.pid)), first.get((*here, track.parent_pid))]
            hosts += units[unit][: -NEIGHBOURS - 1 : -1] + units[unit][:1]
            longest = max(tops, key=lambda span: span.end - span.start).name
            for host in filter(None, hosts):
                if host not in names:
                    names[host] = {span.name for span in self.tops[host]}
                # Two tracks that do the same thing are peers, even if one outlasts the other.
                if longest not in names[host] and self._lodge(tops, self.tops[host]):
                    break
            else:
                self.guests[self.root] += tops
            if track.pid is not None:
                first.setdefault((*here, track.pid), track)
            if not track.thread and {track.rank, track.stage, track.parent_pid} != {None}:
                units[unit].append(track)

    def _lodge(self, spans: list[Span], level: Sequence[Span]) -> bool:
        """Make guests of a track's spans, as deep down as all of them fit.

        One that straddles keeps the rest up with it, so that a background thread is not strewn
        over whatever short phases it happened to coincide with.
        """
        homes: list[Span] = []
        levels = [level] * len(spans)
        while True:
            deeper = []
            for span, candidates in zip(spans, levels, strict=True):
                at = bisect_right(candidates, span.start, key=START)
                if not at or not _fits(span, candidates[at - 1]):
                    break
                deeper.append(candidates[at - 1])
            if len(deeper) < len(spans):
                break
            homes = deeper
            levels = [self.children.get(home, ()) for home in homes]
        for span, home in zip(spans, homes, strict=False):
            self.guests[home].append(span)
        return bool(homes)


class _Guests:
    """Answers "of those that had begun by then, which ended last?"."""

    def __init__(self, spans: list[Span], *, idle: bool = False) -> None:
        # Waiting, and serving until one is stopped, count only while nothing else is going on.
        working, resting = [], []
        self._wholes: dict[Span, Span] = {}
        for span in sorted(spans, key=START):
            if idle or not span.extra or not (span.extra.get("wait") is True or _served(span)):
                working.append(span)
                continue
            resting.append(span)
            if _served(span):
                working.append(replace(span, end=ready_at(span)))
                self._wholes[working[-1]] = span
        self._resting = _Guests(resting, idle=True) if resting else None
        self._starts = [span.start for span in working]
        self._last = list(accumulate(working, _later))
        self._filled: dict[Interval, list[Piece]] = {}

    def fill(self, low: float, high: float) -> list[Piece]:
        """Self time, gaps and the critical path all ask about the same stretches."""
        if (low, high) not in self._filled:
            self._filled[low, high] = self._fill(low, high)
        return self._filled[low, high]

    def _fill(self, low: float, high: float) -> list[Piece]:
        pieces: list[Piece] = []
        while high > low:
            at = bisect_left(self._starts, high)
            if not at or (guest := self._last[at - 1]).end <= low:
                pieces += self._idle(low, high)
                break
            if guest.end < high:
                pieces += self._idle(guest.end, high)
                high = guest.end
            start = guest.start if guest.start > low else low
            pieces.append((self._wholes.get(guest, guest), start, high))
            high = start
        return pieces[::-1]

    def _idle(self, low: float, high: float) -> list[Piece]:
        return self._resting.fill(low, high)[::-1] if self._resting else [(None, low, high)]


def by_track(spans: list[Span]) -> Iterator[tuple[Track, list[Span]]]:
    """Each track's spans in order, the outer before the inner, while still in the CPU's cache."""
    tracks: dict[Track, list[Span]] = defaultdict(list)
    for span in spans:
        tracks[span.track].append(span)
    for track, group in tracks.items():
        group.sort(key=END, reverse=True)
        group.sort(key=START)
        yield track, group


def _served(span: Span) -> bool:
    """Whether it is a process that got ready and serves until stopped: nothing awaits its end."""
    return "stopped" in span.extra and "ready_after" in span.extra


def _later(one: Span, other: Span) -> Span:
    return other if other.end >= one.end else one


def _fits(span: Span, outer: Span) -> bool:
    return span.start < outer.end and span.end - outer.end <= OVERHANG * (span.end - span.start)
