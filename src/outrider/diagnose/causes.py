"""Which event came first and was not survived: the one causal ranking.

A failure is a cascade of events with no work between them. The last cascade that a log holds is
how the job ended, and its cause is the earliest event of the strongest sort in it.
"""

import re
from dataclasses import dataclass, field
from enum import IntEnum

from outrider.diagnose.events import TROUBLE, Event
from outrider.diagnose.reading import Reading

SOME_WORK = 3
"""Lines of progress that show that a logged error was survived."""
MUCH_WORK, MUCH_OUTPUT = 12, 24 << 10
"""After a death, other ranks and flushed buffers still print some progress: this is more."""
NEAR, FAR = 12, 150
"""Lines between events that belong together: surely, and possibly."""
_ABORT = re.compile(r"(?i)abort|sigabrt|-6\b|\b134\b")
_FROM_OUTSIDE = ("time-limit", "preempted", "cancelled")


class Strength(IntEnum):
    """How well an event explains a failure; the lowest is the best."""

    KILLED = 0
    DIED = 1
    STOPPED = 2
    REPORTED = 3
    SIGNALLED = 4
    ECHOED = 5
    LOGGED = 6
    SUSPECTED = 7
    WRAPPED = 8


@dataclass
class Ending:
    """How one log ends."""

    reading: Reading
    events: list[Event]
    cascade: list[Event] = field(default_factory=list)
    """The events of the final failure, if there is one."""
    ranked: list[tuple[Strength, Event]] = field(default_factory=list)
    """Those that could be its cause, best first."""
    proven: bool = False
    """A process died or a launcher says so. Otherwise the log only ends in an error."""
    success: Event | None = None


def judge(reading: Reading, events: list[Event], failed: bool | None) -> Ending:
    """`failed` is what the caller knows of the exit status."""
    ending = Ending(reading, events)
    if failed is False:
        return ending
    trouble = [event for event in events if event.role in TROUBLE]
    success = next((event for event in reversed(events) if event.role == "success"), None)
    proofs = _last_failure(reading, events)
    if proofs and not failed and _recovered(reading, proofs, success):
        trouble, proofs = [event for event in trouble if event.start > proofs[-1].end], []
    if proofs:
        ending.proven = True
        ending.cascade = _lead_up(reading, trouble, proofs[0]) + [
            event for event in trouble if event.start >= proofs[0].start
        ]
    else:
        if success and not failed:
            trouble = [event for event in trouble if event.start > success.start]
        ending.cascade = _lead_up(reading, trouble, None)
        if not failed and not any(_ends_badly(reading, e, ending, success) for e in ending.cascade):
            ending.cascade = []
    if not ending.cascade and success:
        ending.success = (
            success if reading.work_between(success.end, reading.size) < MUCH_WORK else None
        )
    ranked = [
        (_strength(reading, event, ending.cascade, proofs), event) for event in ending.cascade
    ]
    ending.ranked = sorted(ranked, key=lambda pair: _order(pair[0], pair[1], proofs))
    return ending


def _proves_failure(event: Event) -> bool:
    if event.role == "wrapper":
        return event.died or not event.stacked
    return event.role == "fatal" or (event.died and event.role in TROUBLE)


def _last_failure(reading: Reading, events: list[Event]) -> list[Event]:
    """The last run of proofs of failure with no real work, and no new start, between them."""
    proofs: list[Event] = []
    restarted, line = False, 0
    for event in events:
        restarted |= event.role == "start" or (event.role in TROUBLE and event.first - line > FAR)
        line = max(line, event.last) if event.role in TROUBLE else line
        if not _proves_failure(event):
            continue
        # A later step that misses its input often misses what the failed one should have made.
        own_story = event.role == "error" and event.kind != "input"
        if proofs and (_went_on(reading, proofs[-1], event.start) or (restarted and own_story)):
            proofs = []
        proofs.append(event)
        restarted = False
    return proofs


def _went_on(reading: Reading, event: Event, until: int) -> bool:
    return reading.work_between(event.end, until) >= MUCH_WORK and until - event.end > MUCH_OUTPUT


def _recovered(reading: Reading, proofs: list[Event], success: Event | None) -> bool:
    last = proofs[-1]
    died = any(event.died or event.role == "fatal" for event in proofs)
    if success and success.start > last.start:
        worked = reading.work_between(last.end, success.end) >= SOME_WORK
        return (worked or not died) if success.specific else worked and not died
    if success and success.specific and all(event.kind == "cancelled" for event in proofs):
        return reading.work_between(success.end, last.start) == 0
    return not died and _went_on(reading, last, reading.size)


def _lead_up(reading: Reading, trouble: list[Event], proof: Event | None) -> list[Event]:
    """The events before the first proof, or before the log's end, that no work follows."""
    until, line = (proof.start, proof.first) if proof else (reading.size, reading.lines)
    found: list[Event] = []
    for event in reversed([event for event in trouble if event.start < until]):
        worked = reading.work_between(event.end, until) >= SOME_WORK
        if worked or (line - event.last > FAR and not event.specific) or _proves_failure(event):
            break
        found.append(event)
        line = event.first
    return found[::-1]


def _ends_badly(reading: Reading, event: Event, ending: Ending, success: Event | None) -> bool:
    """Whether an event that nothing confirms shows a failure, by being the log's last word."""
    if event.role == "stuck":
        return reading.lines - event.last <= FAR and not success
    after = [other for other in ending.events if other.start > event.start]
    covered = sum(other.last - other.first + 1 for other in after if other.role in TROUBLE)
    remaining = reading.last_words[0] - event.last - covered
    if reading.work_between(event.end, reading.size) > event.stacked:
        return False
    if event.role == "echo":
        return event.kind == "collective" and remaining <= NEAR and not success
    if (
        event.role != "error"
        or event.level == "W"
        or (event.level in ("D", "I") and event.count < 2 and not event.stacked)
    ):
        return False
    if event.stacked:
        return remaining <= (NEAR if success else 3 * NEAR)
    return not success and remaining <= (NEAR if event.specific else 2)


def _strength(
    reading: Reading, event: Event, cascade: list[Event], proofs: list[Event]
) -> Strength:
    stop = next((e for e in proofs if e.role == "fatal" and e.kind in _FROM_OUTSIDE), None)
    if event.role == "fatal":
        if event.kind not in _FROM_OUTSIDE:
            return Strength.KILLED
        follows = any(_caused_the_stop(proof, event) for proof in proofs)
        return Strength.WRAPPED if follows else Strength.STOPPED
    if event.role == "error":
        if stop and event.start > stop.start and stop is proofs[0]:
            return Strength.ECHOED
        if event.died or event.quoted:
            return Strength.DIED
        if event.stacked or (event.specific and event.level not in ("D", "I", "W")):
            close = proofs and _leads_to(event, cascade, proofs[0])
            if close and event.stacked and proofs[0] is not stop:
                return Strength.DIED
            return (
                Strength.REPORTED
                if close or not proofs or event.start > proofs[0].start
                else Strength.LOGGED
            )
        return Strength.LOGGED
    if event.role == "wrapper":
        # A process that gives up waiting aborts itself, or is killed by its launcher.
        gave_up = any(
            e.role == "echo"
            and e.start < event.start
            and (e.kind == "collective" or (e.died and _ABORT.search(event.text)))
            for e in cascade
        )
        return Strength.WRAPPED if gave_up or event.kind == "code" else Strength.SIGNALLED
    if event.role in ("echo", "stuck"):
        return Strength.ECHOED
    return Strength.LOGGED if event.role == "retry" else Strength.SUSPECTED


def _caused_the_stop(proof: Event, stop: Event) -> bool:
    """A scheduler also cancels what is left of a job that failed, or that then hung."""
    if proof.start >= stop.start or proof.role == "fatal":
        return False
    return proof.died or stop.kind == "cancelled" or stop.first - proof.last > NEAR


def _leads_to(event: Event, cascade: list[Event], proof: Event) -> bool:
    """Whether only other trouble, and a few more lines, lie between an event and the proof."""
    line = event.last
    for other in cascade:
        if event.start < other.start <= proof.start:
            if other.first - line > (NEAR if proof.role == "error" else FAR):
                return False
            line = max(line, other.last)
    return event.start < proof.start


def _order(strength: Strength, event: Event, proofs: list[Event]) -> tuple[int, int, int]:
    """Among strong events the first wins. Among vague ones, the one nearest the failure."""
    if strength in (Strength.LOGGED, Strength.SUSPECTED) and proofs:
        distance = abs(proofs[0].first - event.last)
        return strength, distance // NEAR - event.quoted * FAR, event.start
    return strength, not (event.died or event.stacked or event.specific), event.start
