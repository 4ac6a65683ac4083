"""What the coordinator needs from whatever brings the nodes together."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from outrider.diagnose.verdict import Finding
from outrider.launch.wire import Channel
from outrider.record.writer import Recorder


@dataclass
class Node:
    """A machine whose agent is in `serve`, at the other end of `channel`."""

    index: int
    host: str
    channel: Channel
    address: str = "127.0.0.1"
    """Where every other node reaches this one."""
    interface: str = "lo"
    offset: float = 0.0
    """Its clock minus the coordinator's."""
    per_node: int | str | None = None
    """Replaces `Job.per_node` on this node."""
    commands: dict[str, list[str]] = field(default_factory=dict)
    """By role: replaces `Role.command` on this node."""
    shares_files: bool = False
    """Whether its ranks may write straight into the run folder."""


class NoFleet(Exception):
    """The nodes could not be brought together."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding


class Fleet(ABC):
    clustered = True
    """Whether a job that names no number of ranks gets one a GPU."""

    @abstractmethod
    async def meet(self, recorder: Recorder) -> list[Node]:
        """Bring up the agents, or raise `NoFleet`.

        A restart that follows the loss of a node ends all agents and calls this again.
        """

    async def why_lost(self, node: Node, error: str) -> Finding:
        """Explain a channel that failed. The coordinator adds the node's ranks."""
        return Finding(
            "node",
            "cause",
            f"the agent on {node.host} was lost ({error})",
            "Check whether the node went down, or something killed Outrider's process on it.",
        )

    async def why_signalled(self) -> Finding | None:
        """The scheduler's own word for a signal that it sent, if there is a scheduler to ask."""
        return None

    @abstractmethod
    async def close(self) -> None:
        """Give back whatever `meet` took. The agents have been told to end."""
