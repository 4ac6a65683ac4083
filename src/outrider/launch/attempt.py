"""One attempt at a job: start its processes, watch them, and end them all."""

import asyncio
import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from outrider.diagnose.stacks import evidence as quote
from outrider.diagnose.stacks import group_by_stack, place
from outrider.diagnose.verdict import Finding, Outcome, Verdict
from outrider.launch.console import Console
from outrider.launch.fleet import Node
from outrider.launch.job import Job
from outrider.launch.links import Links
from outrider.launch.plan import Briefing, Slot
from outrider.launch.watch import Watch
from outrider.launch.wire import Message
from outrider.record.duration import duration
from outrider.record.ranks import name_ranks
from outrider.record.reader import Event, output_name, spans_name
from outrider.record.writer import Recorder

HUNG_STATUS = 124
SETTLE_S = 3  # How long the rank behind an echo gets to fail in its own words.
SETTLE_EXITING_S = 15
UNKILLABLE_S = 10
SAMPLE_EVERY_S = 1.0  # At first. A long run keeps fewer, down to one in 30 s.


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


class Attempt:
    def __init__(
        self,
        number: int,
        job: Job,
        slots: list[Slot],
        links: Links,
        recorder: Recorder,
        console: Console | None,
        show: Callable[[Verdict | str], None],
    ) -> None:
        self.number, self.slots = number, slots
        self._job, self._links, self._recorder = job, links, recorder
        self._console, self._show = console, show
        window = min(job.stall_after_s, job.hang_timeout_s or job.stall_after_s)
        self.watch = Watch(slots, links, window, self._slow)
        self.exits: dict[int, Event] = {}
        self.ending: Ending | None = None
        self.stopping = False
        self._began = time.time()
        self._asked: dict[int, float] = {}
        self._sampled: dict[int, tuple[float, float]] = {}
        self._tails: dict[tuple[int, str], bytes] = defaultdict(bytes)
        self._changed = asyncio.Event()
        self._kill_at = float("inf")
        self._failed = False
        self._awaited = {s.rank for s in slots if not s.role.service} or set(range(len(slots)))

    async def run(self) -> None:
        needed = Briefing.ports_needed(self.slots)
        within = self._job.placement.ports
        ports = await asyncio.gather(
            *(
                self._links.call(n, "ports", count=needed[n.index], within=within)
                for n in self._links.nodes
            )
        )
        if self._links.lost:
            return
        by_node = {node.index: found for node, found in zip(self._links.nodes, ports, strict=True)}
        briefing = Briefing(self._job, self.slots, by_node, self._recorder.id, self.number)
        watching = asyncio.create_task(self._watch())
        try:
            while not self._is_over():
                await self._start_due(briefing)
                await self._until(lambda: self._is_over() or bool(self._due()))
            watching.cancel()
            if self._failures() and not self.ending:
                await self._settle()
        finally:
            watching.cancel()
            await self._stop()

    def end(self, ending: Ending) -> None:
        """Ask for the end. The first reason stands, and a job that is done stays so."""
        if self.is_done:
            self.hurry(ending.grace)
            return
        if self.ending is None:
            self.ending = ending
            self._event("finding", finding=ending.finding.to_json(), outcome=ending.outcome)
        self.ending.final |= ending.final
        self.hurry(ending.grace)

    def hurry(self, grace: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        self._changed.set()

    def receive(self, node: Node, message: Message) -> None:
        op = message["op"]
        if op == "output":
            self._output(self.slots[message["rank"]], message["stream"], message["data"])
            return
        if op == "samples":
            self._note_samples(message["samples"])
        elif op == "started":
            self._started(self.slots[message["rank"]], message)
        elif op == "ready":
            slot = self.slots[message["rank"]]
            if not slot.role.ready or slot.role.ready.kind == message["by"]:
                self._ready(slot)
        elif op == "exit":
            self._exited(self.slots[message["rank"]], message)
        self._changed.set()

    def running(self) -> list[int]:
        return [
            rank
            for rank in self._asked
            if rank not in self.exits and self.slots[rank].node.index not in self._links.lost
        ]

    def _event(self, kind: str, **fields: object) -> None:
        self._recorder.event(kind, attempt=self.number, **fields)  # type: ignore[arg-type]

    async def _until(self, condition: Callable[[], bool], within: float = float("inf")) -> None:
        deadline = time.monotonic() + within
        while not condition() and (left := deadline - time.monotonic()) > 0:
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), min(left, 0.25))

    def _failures(self) -> list[Event]:
        return [event for event in self.exits.values() if event["status"]]

    def _is_over(self) -> bool:
        return bool(self.ending or self._links.lost or self._failed or self.is_done)

    @property
    def is_done(self) -> bool:
        """Whether every process that the job waits for has succeeded."""
        return not self._awaited

    def _due(self) -> list[Slot]:
        """The processes whose dependencies are all up, or done."""
        if len(self._asked) == len(self.slots):
            return []
        pending = {
            slot.role.name
            for slot in self.slots
            if slot.rank not in (self.watch.ready if slot.role.ready else self.exits)
        }
        waiting = (slot for slot in self.slots if slot.rank not in self._asked)
        return [slot for slot in waiting if pending.isdisjoint(slot.role.after)]

    async def _start_due(self, briefing: Briefing) -> None:
        specs: dict[int, list[Message]] = defaultdict(list)
        terminal = self._console.terminal() if self._console else None
        for slot in self._due():
            self._asked[slot.rank] = now = time.time()
            specs[slot.node.index].append(briefing.spec(slot, terminal))
            if slot.role.after:
                where = {"rank": slot.rank, "stage": slot.role.name, "replica": slot.index}
                name = f"waiting for {', '.join(slot.role.after)}"
                self._recorder.span(name, self._began, now, attempt=self.number, wait=True, **where)
        self.watch.moved()

        def spans(node: Node) -> Message:
            name = spans_name(self.number)
            folder = str(self._recorder.path / name) if node.shares_files else None
            return {"folder": folder, "name": f"{name}/node-{node.index}"}

        how = {"peers": briefing.peers, "preload": self._job.preload}
        await asyncio.gather(
            *(
                self._links.call(node, "start", ranks=specs[node.index], spans=spans(node), **how)
                for node in self._links.nodes
                if node.index in specs
            )
        )

    def _started(self, slot: Slot, message: Message) -> None:
        role = slot.role
        self._sampled[slot.rank] = time.time(), 0.0
        self._event(
            "start",
            name=slot.name,
            rank=slot.rank,
            role="worker" if role.stage else role.name,
            index=slot.index,
            stage=role.name if role.stage else None,
            replica=slot.index if role.stage else None,
            node=slot.node.index,
            host=slot.node.host,
            pid=message["pid"],
            spawned=message["spawned"] - slot.node.offset,
        )

    def _output(self, slot: Slot, stream: str, data: bytes) -> None:
        self._recorder.append(output_name(self.number, slot.name, stream), data)
        if self._console:
            self._console.output(slot.rank, stream, data)
        ready = slot.role.ready
        if ready and ready.kind == "log" and slot.rank not in self.watch.ready:
            text = self._tails[slot.rank, stream] + data
            self._tails[slot.rank, stream] = text.rpartition(b"\n")[2][-4096:]
            if re.search(ready.target, text.decode(errors="replace"), re.MULTILINE):
                self._ready(slot)

    def _ready(self, slot: Slot) -> None:
        if slot.rank not in self.watch.ready:
            self.watch.ready.add(slot.rank)
            self.watch.moved()
            self._event("ready", name=slot.name)
            self._changed.set()
            if slot.role.stage:
                self._show(f"{slot.label} is ready after {duration(time.time() - self._began)}")

    def _exited(self, slot: Slot, message: Message) -> None:
        fields = {key: message[key] for key in ("rank", "status", "stopped", "oom")}
        event = {"t": message["t"] - slot.node.offset, "name": slot.name, **fields}
        self._event("exit", **event)
        self.exits[slot.rank] = event | {"attempt": self.number}
        self._failed |= bool(message["status"])
        if not message["status"] and not message["stopped"]:
            if slot.role.ready and slot.rank not in self.watch.ready:
                self._never_ready(slot, "exited with status 0 before it was ready", None)
            self._awaited.discard(slot.rank)
        self.watch.ended(slot.rank, message["status"])
        if self._console:
            self._console.finish(slot.rank)

    def _note_samples(self, samples: list[Message]) -> None:
        samples = [sample for sample in samples if sample["rank"] not in self.exits]
        self.watch.note(samples)
        now = time.time()
        every = min(max((now - self._began) / 300, SAMPLE_EVERY_S), 30) * 0.9
        for sample in samples:
            then, used = self._sampled.get(sample["rank"], (now, 0.0))
            if now - then >= every:
                self._sampled[sample["rank"]] = now, sample["cpu_s"]
                self._recorder.sample(
                    attempt=self.number,
                    name=self.slots[sample["rank"]].name,
                    cpu=round(max(sample["cpu_s"] - used, 0) / (now - then) * 100, 1),
                    **{k: sample[k] for k in ("rank", "rss", "gpu", "gpu_memory") if k in sample},
                )

    async def _watch(self) -> None:
        timeout, told = self._job.hang_timeout_s, None
        while True:
            await asyncio.sleep(0.5)
            await self._check_readiness()
            await self.watch.check()
            stall = self.watch.stall
            if told and stall is not told:
                self._event("resumed")
                self._show(f"the job has moved on after {duration(time.time() - told.since)}")
            if stall and stall is not told:
                stacks = group_by_stack(stall.views)
                self._event(
                    "stall", since=stall.since, finding=stall.finding.to_json(), stacks=stacks
                )
                if not timeout or self.watch.idle_s < timeout:
                    then = f"It ends after {duration(timeout)} of this." if timeout else ""
                    note = f"No progress for {duration(self.watch.idle_s)}. " + (
                        then or "The job is left running: `outrider stop` ends it."
                    )
                    seconds = time.time() - self._recorder.started
                    self._show(Verdict("hung", stall.finding, [stall.finding], seconds, [note]))
            told = stall
            if stall and timeout and self.watch.idle_s >= timeout:
                grace = self._job.grace_s
                self.end(Ending(stall.finding, HUNG_STATUS, grace, outcome="hung", final=False))

    def _slow(self, finding: Finding) -> None:
        self._event("finding", finding=finding.to_json())
        self._show(finding.summary)

    async def _check_readiness(self) -> None:
        for rank, asked in list(self._asked.items()):
            slot = self.slots[rank]
            ready = slot.role.ready
            if ready and rank not in self.watch.ready and time.time() - asked > ready.timeout_s:
                views = [view for view in await self._links.look() if view["rank"] == rank]
                self._never_ready(slot, f"was not ready within {duration(ready.timeout_s)}", views)

    def _never_ready(self, slot: Slot, what: str, views: list[Message] | None) -> None:
        ready = slot.role.ready
        check = {"call": "calls outrider.ready()", "log": "prints a line that matches {}"}
        signs = check.get(ready.kind, "answers on {}").format(ready.target) if ready else ""
        frames = [frame for view in views or [] if (frame := place(view["frames"]))]
        advice = f"check that it {signs}, or raise its `ready.timeout`"
        finding = Finding("code", "cause", f"stage {slot.label} {what}", advice, ranks=[slot.rank])
        finding = replace(finding, evidence=[quote(frame) for frame in frames])
        status, outcome = (1, "failed") if views is None else (HUNG_STATUS, "hung")
        self.end(Ending(finding, status, self._job.grace_s, outcome=outcome, final=False))  # type: ignore[arg-type]

    async def _settle(self) -> None:
        """The first rank to die may only echo another, which is still on its way out."""
        from outrider.diagnose.exits import explain_exit, is_settled

        judged: set[int] = set()

        async def is_clear() -> bool:
            for event in self._failures():
                if event["rank"] not in judged and self.running():
                    judged.add(event["rank"])
                    finding = await asyncio.to_thread(explain_exit, self._recorder.read(), event)
                    if is_settled(event, finding):
                        return True
            return not self.running() or self.ending is not None

        began = time.monotonic()
        while not await is_clear():
            await self._until(
                lambda: len(self._failures()) > len(judged) or not self.running(), 0.5
            )
            if (waited := time.monotonic() - began) > SETTLE_S and not await is_clear():
                views = await self._links.look()
                if waited > SETTLE_EXITING_S or not any(view.get("exiting") for view in views):
                    self._event("look", views=[v for v in views if v["rank"] not in self.exits])
                    return

    async def _stop(self) -> None:
        self.stopping = True
        ending = self.ending
        self.hurry(ending.grace if ending else self._job.grace_s)
        if self.running():
            number = ending.number if ending else signal.SIGTERM
            preempting = bool(ending and ending.outcome == "failed")
            how = {"preempting": preempting, "relayed": bool(ending and ending.relayed)}
            await self._links.call_all("signal", number=int(number), **how)
            await self._until(lambda: not self.running() or time.monotonic() > self._kill_at)
        if self.running():
            self._recorder.event("note", text=_killed(self.running()))
            await self._links.call_all("signal", number=int(signal.SIGKILL))
            await self._until(lambda: not self.running(), UNKILLABLE_S)
        await self._links.call_all("sweep", grace=max(self._kill_at - time.monotonic(), 0))


def _killed(ranks: list[int]) -> str:
    return f"Killed {name_ranks(ranks)}, which had not ended in the time allowed (--grace)."
