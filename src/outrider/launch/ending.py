"""A request to end a job."""

import signal
from dataclasses import dataclass

from outrider.diagnose.verdict import Finding, Outcome

HUNG_STATUS = 124
REFUSED_STATUS = 2


@dataclass
class Ending:
    """A reason to end the job that is not a rank's failure."""

    finding: Finding
    status: int
    grace: float
    number: int = signal.SIGTERM
    outcome: Outcome = "failed"
    final: bool = True
    """Whether it rules out a restart."""
    relayed: bool = False
    """Whether the signal is one that we received ourselves."""
