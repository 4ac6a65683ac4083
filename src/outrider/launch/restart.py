"""Whether another attempt could end differently."""

import re

from outrider.diagnose.verdict import TRANSIENT, Finding, Verdict

MAX_PREEMPTIONS = 1000
_WILL_RECUR = {
    "environment": "the same thing would be missing",
    "config": "the same setting would be wrong",
    "input": "the same data would be missing or malformed",
    "disk": "the disk would be no emptier",
    "time-limit": "the time is used up",
    "cancelled": "the job was cancelled",
}


def why_not(verdict: Verdict, earlier: list[Finding], budget: int) -> str | None:
    """The reason not to restart after `verdict`, given the causes that ended earlier attempts."""
    cause = verdict.cause
    if cause is None:
        return "nothing shows why it failed"
    preemptions = sum(finding.kind == "preempted" for finding in earlier)
    if cause.kind == "preempted":
        return (
            f"{preemptions} preemptions are the limit" if preemptions >= MAX_PREEMPTIONS else None
        )
    if cause.certain and verdict.outcome != "hung" and cause.kind not in (*TRANSIENT, "collective"):
        if cause.kind in _WILL_RECUR:
            return _WILL_RECUR[cause.kind]
        if earlier and _gist(earlier[-1]) == _gist(cause):
            return "it failed in the same way twice"
    if len(earlier) - preemptions >= budget:
        return f"--max-restarts {budget} is used up"
    return None


def _gist(cause: Finding) -> str:
    """Other numbers stay: a failure at a later step shows that the job is getting on."""
    text = cause.evidence[0].text if cause.evidence else cause.summary
    return re.sub(r"0x[0-9a-f]+|\[rank\d+\]:? ?|\b(pid|rank)[ =]\d+", "", text)
