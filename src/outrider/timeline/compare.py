"""Sets a timeline beside a baseline, phase by phase, and says what got worse."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from outrider.timeline.analysis import Timeline
from outrider.timeline.rows import Row
from outrider.timeline.streams import METRICS

TOLERANCE = 10.0
NOISE_SHARE, LEAST_NOISE_S = 0.01, 0.05
STREAM_NOISE = 0.005

Status = Literal["slower", "faster", "same", "new", "gone"]


@dataclass
class Change:
    name: str
    depth: int
    base: float | None
    now: float | None
    status: Status
    notable: bool
    unit: Literal["s", "ratio"] = "s"


@dataclass
class Comparison:
    total: Change
    phases: list[Change]
    streams: list[Change]
    broken: str | None
    """Why the times cannot be trusted: a run that dies early is not a fast one."""

    @property
    def regressions(self) -> list[Change]:
        return [c for c in (self.total, *self.phases, *self.streams) if c.status == "slower"]

    @property
    def regressed(self) -> bool:
        return bool(self.broken or self.regressions)

    def to_json(self) -> dict[str, Any]:
        return {"regressed": self.regressed, **asdict(self)}


def compare(
    now: Timeline, base: Timeline, tolerance: float = TOLERANCE, noise: float | None = None
) -> Comparison:
    """A change counts if it exceeds both `tolerance` percent and `noise` seconds."""
    if noise is None:
        noise = max(NOISE_SHARE * base.trace.seconds, LEAST_NOISE_S)

    def change(name: str, depth: int, old: float | None, new: float | None, floor: float) -> Change:
        step = (new or 0) - (old or 0)
        status: Status = "new" if old is None else "gone" if new is None else "same"
        if old is not None and new is not None and abs(step) > max(floor, old * tolerance / 100):
            status = "slower" if step > 0 else "faster"
        return Change(name, depth, old, new, status, status != "same" and abs(step) > floor)

    phases = [
        change(label, depth, old.seconds if old else None, new.seconds if new else None, noise)
        for label, depth, old, new in _pairs(base, now)
    ]
    before, after = _stream_figures(base), _stream_figures(now)
    streams = []
    for key in after | before:
        streams.append(change(key[0], 0, before.get(key), after.get(key), STREAM_NOISE))
        streams[-1].unit = "ratio" if key[1] == "rtf" else "s"
    total = change("all", 0, base.trace.seconds, now.trace.seconds, noise)
    return Comparison(total, phases, streams, _broken(now, base))


def _pairs(base: Timeline, now: Timeline) -> list[tuple[str, int, Row | None, Row | None]]:
    """Match rows by their place or else, since nesting is inferred, by a name that is unique."""
    partners = {now.root: base.root}
    places = {(row.parent, row.label): row for row in base.rows}
    old_names, new_names = _unique(base), _unique(now)
    taken = set()
    for row in now.rows:
        key = (row.name, row.stage, row.attempt)
        partner = places.get((row.parent and partners.get(row.parent), row.label))
        partner = partner or (new_names[key] and old_names.get(key))
        if partner and partner not in taken:
            partners[row] = partner
            taken.add(partner)
    kept = [(row.label, row.depth, partners.get(row), row) for row in now.rows]
    return [*kept, *((row.title, 0, row, None) for row in base.rows if row not in taken)]


def _unique(timeline: Timeline) -> dict[object, Row | None]:
    rows: dict[object, Row | None] = {}
    for row in timeline.rows:
        key = (row.name, row.stage, row.attempt)
        rows[key] = None if key in rows else row
    return rows


def _stream_figures(timeline: Timeline) -> dict[tuple[str, str], float]:
    return {
        (f"{streams.name}: {METRICS[metric]} {which}", metric): value
        for streams in timeline.streams
        for metric, values in streams.metrics.items()
        for which, value in values.items()
    }


def _broken(now: Timeline, base: Timeline) -> str | None:
    outcome = now.trace.outcome
    if outcome not in (None, "succeeded", base.trace.outcome):
        return f"this run's outcome is `{outcome}`"
    if outcome is None and now.unfinished and not base.unfinished:
        return f"{now.names[now.unfinished[0].name]} never ended"
    delivering = {streams.name for streams in base.streams if streams.count}
    for streams in now.streams:
        if not streams.count and streams.name in delivering:
            return f"no {streams.name} delivered anything"
    return None
