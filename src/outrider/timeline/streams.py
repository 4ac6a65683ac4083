"""How streamed replies felt to a listener."""

from collections import defaultdict
from dataclasses import dataclass

from outrider.record.spans import Span
from outrider.timeline.trace import Interval, chunks

METRICS = {
    "ttfa_s": "time to first audio",
    "playback_start_s": "playback start",
    "stall_s": "stall",
    "rtf": "real-time factor",
}
PERCENTILES = (50, 95)


@dataclass
class Streams:
    name: str
    count: int
    empty: int
    """How many more delivered nothing."""
    metrics: dict[str, dict[str, float]]
    """By metric, its `p50` and `p95`."""


def stream_statistics(spans: list[Span], names: dict[str, str]) -> list[Streams]:
    replies: dict[str, list[list[Interval]]] = defaultdict(list)
    for span in spans:
        if "chunks" in span.extra and (pairs := chunks(span.extra["chunks"])) is not None:
            replies[names[span.name]].append([pair for pair in pairs if pair[1] >= 1e-9])
    found = []
    for name, group in sorted(replies.items()):
        values = [measure(reply) for reply in group if reply]
        metrics = {
            metric: {f"p{p}": percentile([v[metric] for v in values], p) for p in PERCENTILES}
            for metric in (METRICS if values else ())
        }
        found.append(Streams(name, len(values), len(group) - len(values), metrics))
    return found


def measure(reply: list[Interval]) -> dict[str, float]:
    """Playback start is the earliest start from which the player never runs dry."""
    first, playback, delivered = reply[0][0], 0.0, 0.0
    for arrival, media in reply:
        playback = max(playback, arrival - delivered)
        delivered += media
    values = (first, playback, playback - first, reply[-1][0] / delivered)
    return dict(zip(METRICS, values, strict=True))


def percentile(values: list[float], percent: int) -> float:
    """By nearest rank."""
    return sorted(values)[-(-percent * len(values) // 100) - 1]
