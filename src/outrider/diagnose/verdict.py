"""What went wrong or was slow, and what to do: the one result type of every analysis."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

SCHEMA = 1

Outcome = Literal["failed", "hung", "succeeded", "running", "unknown"]
Role = Literal["cause", "consequence", "also-failed", "survived", "slow"]
Kind = Literal[
    "gpu-memory",
    "host-memory",
    "disk",
    "time-limit",
    "preempted",
    "cancelled",
    "node",
    "network",
    "port",
    "collective",
    "environment",
    "input",
    "config",
    "device",
    "numeric",
    "crash",
    "service",
    "code",
    "performance",  # Only for findings whose role is `slow`.
]

TRANSIENT: frozenset[Kind] = frozenset({"node", "network", "preempted", "port", "service"})
"""The kinds of cause that a retry can get past."""


@dataclass(frozen=True)
class Evidence:
    """A line of a file. Lines count from 1, as `grep -n` counts them."""

    file: str
    line: int
    text: str


@dataclass
class Finding:
    kind: Kind
    role: Role
    summary: str
    advice: str = ""
    count: int = 1
    ranks: list[int] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    certain: bool = True
    """False where the evidence does not settle it, and this is only the best candidate."""
    echo: bool = False
    """True where this only reports that some other process failed."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Finding":
        finding = cls(**value)
        finding.evidence = [Evidence(**quoted) for quoted in value.get("evidence", [])]
        return finding


@dataclass
class Verdict:
    outcome: Outcome
    cause: Finding | None = None
    findings: list[Finding] = field(default_factory=list)
    """Everything found, the cause first."""
    seconds: float | None = None
    """How long the job ran, where that is known."""
    notes: list[str] = field(default_factory=list)
    """Plain remarks, such as which file to open next or how much work a rerun keeps."""
    trace: bool = False
    """True where the input holds only times, and so says nothing of the outcome."""

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self)}
