"""What an agent must know to find its coordinator."""

import json
import os
from dataclasses import asdict, dataclass, field

from outrider.launch.cluster.sockets import Ports

TICKET_VARIABLE = "OUTRIDER_TICKET"


@dataclass(frozen=True)
class Ticket:
    hosts: list[str]
    """The coordinator's names or addresses, which are tried at once."""
    port: int
    size: int
    job: str = ""
    """Tells apart two jobs of one user that were given the same port."""
    index: int | None = None
    index_variable: str | None = None
    patience_s: float = 7
    interface: str | None = None
    ports: Ports = None
    advertise: str | None = None
    cwd: str | None = None
    by_hand: bool = False
    per_node: int | str | None = None
    commands: dict[str, list[str]] = field(default_factory=dict)
    """By role, where a node was started with a command line of its own."""

    def to_env(self) -> dict[str, str]:
        return {TICKET_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_env(cls) -> "Ticket":
        fields = json.loads(os.environ.pop(TICKET_VARIABLE))
        if variable := fields["index_variable"]:
            fields["index"] = int(os.environ[variable])
        return cls(**fields)
