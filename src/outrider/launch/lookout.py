"""Acts on what the watch sees: reports stalls, and ends a job that is past a time-out."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from outrider.diagnose.stacks import evidence, group_by_stack, place
from outrider.diagnose.verdict import Finding, Verdict
from outrider.launch.ending import HUNG_STATUS, Ending
from outrider.launch.job import Job
from outrider.launch.links import Links
from outrider.launch.plan import Slot
from outrider.launch.watch import Stall
from outrider.record.duration import duration

if TYPE_CHECKING:
    from outrider.launch.attempt import Attempt


class Lookout:
    def __init__(
        self, attempt: "Attempt", job: Job, links: Links, show: Callable[[Verdict | str], None]
    ) -> None:
        self._attempt, self._job, self._links, self._show = attempt, job, links, show
        self._recorded: Stall | None = None
        self._announced = False
        self._survived: dict[object, float] = {}

    async def run(self) -> None:
        complained = False
        while True:
            await asyncio.sleep(1)
            try:
                await self._check_readiness()
                await self._check_progress()
            except Exception as error:  # A fault in watching must neither end nor hang the job.
                if not complained:
                    complained = True
                    self._show(f"could not look at the ranks ({error}); still trying")

    async def _check_progress(self) -> None:
        attempt, watch, timeout = self._attempt, self._attempt.watch, self._job.hang_timeout_s
        if slow := await watch.check():
            attempt.event("finding", finding=slow.to_json())
            self._show(slow.summary)
        stall, before = watch.stall, self._recorded
        if before and stall is not before:
            attempt.event("resumed")
            lasted = time.time() - before.since
            self._survived[_place(before)] = max(lasted, self._survived.get(_place(before), 0))
            if self._announced:
                self._show(f"the job has moved on after {duration(lasted)}")
        if stall and stall is not before:
            stacks = group_by_stack(stall.views)
            attempt.event(
                "stall", since=stall.since, finding=stall.finding.to_json(), stacks=stacks
            )
            self._announced = False
        self._recorded = stall
        if stall and timeout and watch.idle_s >= timeout:
            attempt.end(hung(stall.finding, self._job))
        # A pause that the job has already come out of is news only if it lasts much longer.
        elif (
            stall
            and not self._announced
            and watch.idle_s > 2 * self._survived.get(_place(stall), 0)
        ):
            self._announced = True
            self._announce(stall.finding, watch.idle_s)

    def _announce(self, finding: Finding, seconds: float) -> None:
        then = "The job is left running; `outrider stop` ends it."
        if timeout := self._job.hang_timeout_s:
            then = f"The job ends after {duration(timeout)} of this."
        if finding.certain:
            note = f"Stalled for {duration(seconds)}. {then}"
            self._show(
                Verdict("hung", finding, [finding], time.time() - self._attempt.began, [note])
            )
        else:
            self._show(
                f"stalled for {duration(seconds)}, and may be hung: {finding.summary}. {then}"
            )

    async def _check_readiness(self) -> None:
        attempt = self._attempt
        for rank, asked in list(attempt.asked.items()):
            ready = attempt.slots[rank].role.ready
            if ready and rank not in attempt.watch.ready and time.time() - asked > ready.timeout_s:
                what = f"was not ready within {duration(ready.timeout_s)}"
                frames = [place(v["frames"]) for v in await self._links.look() if v["rank"] == rank]
                quotes = [evidence(frame) for frame in frames if frame]
                finding = replace(never_ready(attempt.slots[rank], what), evidence=quotes)
                attempt.end(hung(finding, self._job))


def hung(finding: Finding, job: Job) -> Ending:
    return Ending(finding, HUNG_STATUS, job.grace_s, outcome="hung", final=False)


def never_ready(slot: Slot, what: str) -> Finding:
    signs = {"call": "calls outrider.ready()", "log": "prints a line that matches {}"}
    ready = slot.role.ready
    sign = signs.get(ready.kind, "answers on {}").format(ready.target) if ready else ""
    advice = f"check that it {sign}, or raise its `ready.timeout`"
    return Finding("code", "cause", f"stage {slot.label} {what}", advice, ranks=[slot.rank])


def _place(stall: Stall) -> object:
    return tuple(stall.finding.evidence[:1])
