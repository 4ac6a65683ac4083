"""Where in a workflow a job belongs."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Place(NamedTuple):
    step: str = ""
    """The step's name, after those of the steps around it: `align/sort`."""
    at: tuple[int, ...] = ()
    """Its position, from 1, in each scatter around it."""
    label: str = ""
    """What was scattered over: a file's name, or a value."""
    ready: float = 0
    """When its inputs were complete, by `time.monotonic`."""

    def enter(self, step: str, ready: float) -> "Place":
        return self._replace(step=f"{self.step}/{step}" if self.step else step, ready=ready)

    def scattered(self, position: int, label: str) -> "Place":
        labels = ", ".join(filter(None, (self.label, label)))
        return Place(self.step, (*self.at, position), labels, self.ready)

    @property
    def item(self) -> str:
        position = ".".join(map(str, self.at))
        return f"{position} ({self.label})" if self.label else position

    @property
    def file_name(self) -> str:
        step = re.sub(r"[^\w-]", ".", self.step, flags=re.ASCII)[-100:]
        return "-".join((step, *map(str, self.at)))

    def __str__(self) -> str:
        return f"step {self.step}, item {self.item}" if self.at else f"step {self.step}"


def some(count: int, one: str = "job", several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def describe(places: Iterable[Place]) -> str:
    """Several jobs of one step, in a few words."""
    first, *others = ordered = sorted({place._replace(ready=0) for place in places})
    if not others:
        return str(first) if first.step else "the workflow"
    more = f" and {len(ordered) - 3:,} more" if len(ordered) > 3 else ""
    return f"step {first.step}, items {', '.join(place.item for place in ordered[:3])}{more}"
