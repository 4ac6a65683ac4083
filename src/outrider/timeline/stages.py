"""Finds stages that started one after another, and what starting them together could save."""

from collections import defaultdict
from dataclasses import dataclass

from outrider.record.spans import Span
from outrider.timeline.gaps import NOTABLE
from outrider.timeline.rows import Row
from outrider.timeline.trace import covered, ready_at

OVERLAP = 0.1  # Of the shorter of two stages. With less than this in common, they ran in turn.


@dataclass
class Stage:
    stage: str
    replica: int
    start: float
    end: float
    """When it was ready, where that is known."""
    waited: float | None
    """How long its recorded waits lasted. None if it has none."""
    serves: bool

    @property
    def seconds(self) -> float:
        return self.end - self.start


def find_stages(rows: list[Row]) -> list[Stage]:
    """Those of the last attempt."""
    attempt = max((row.attempt for row in rows), default=0)
    work: dict[tuple[str, int], list[Span]] = defaultdict(list)
    waits: dict[tuple[str, int], list[Span]] = defaultdict(list)
    for row in rows:
        if row.stage is not None and row.attempt == attempt and (row.wait or row.opens_stage):
            for span in row.spans:
                (waits if row.wait else work)[row.stage, span.track.replica or 0].append(span)
    stages = []
    for key, spans in work.items():
        start, end = min(span.start for span in spans), max(map(ready_at, spans))
        waited = covered((s.start, s.end) for s in waits[key]) if key in waits else None
        stages.append(Stage(*key, start, end, waited, any("ready_after" in s.extra for s in spans)))
    return sorted(stages, key=lambda stage: (stage.start, stage.stage, stage.replica))


def in_turn(stages: list[Stage], whole: float) -> tuple[list[Stage], float]:
    """The chain of stages that ended last, and the most that overlapping them could save."""
    stages = [stage for stage in stages if stage.serves] or stages  # A client has to come last.
    chain: list[Stage] = []
    for stage in sorted(stages, key=lambda stage: -stage.end):
        shortest = min(stage.seconds, chain[-1].seconds) if chain else stage.seconds
        if shortest and (not chain or stage.end - chain[-1].start <= OVERLAP * shortest):
            chain.append(stage)
    if len(chain) < 2:
        return [], 0.0
    saving = covered((s.start, s.end) for s in stages) - max(s.seconds for s in stages)
    return (chain[::-1], saving) if saving >= NOTABLE * whole else ([], 0.0)
