"""The agent: starts and watches one node's ranks, and does what the coordinator asks."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from outrider.errors import OutriderError
from outrider.launch.agent import machine
from outrider.launch.agent.desk import Desk
from outrider.launch.agent.ranks import Ranks
from outrider.launch.agent.uplink import Uplink
from outrider.launch.wire import Channel, Message

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
SLURM_SPREAD_S = 1.0  # A signal from Slurm reaches all nodes within this time.
ORPHANED_GRACE_S = 1.0


async def serve(channel: Channel, *, stdin: bool = False) -> int | None:
    """Run this node until told to end. Return the job's status, or None if the channel failed.

    This takes over the process: its signals, and all its descendants, none of which survives.
    With `stdin`, a rank may be given this process's standard input.
    """
    os.environ.pop("OUTRIDER_SECRET", None)
    uplink = Uplink(channel)
    agent = Agent(uplink, stdin)
    for number in FORWARDED:
        asyncio.get_running_loop().add_signal_handler(number, agent.hear, int(number))
    try:
        await agent.desk.open()
        while (message := await channel.receive())["op"] != "end":
            uplink.background(agent.answer(message))
        return int(message["status"])
    except ConnectionError:
        return None
    finally:
        await agent.ranks.sweep(ORPHANED_GRACE_S, last=True)
        agent.desk.close()
        uplink.close()


class Agent:
    """The operations that the coordinator can call. Rare ones import their code when called."""

    def __init__(self, uplink: Uplink, stdin: bool) -> None:
        self.uplink = uplink
        self.ranks = Ranks(uplink, stdin)
        self.desk = Desk(self.ranks, uplink)
        self._sampling = False
        self._heard: dict[int, float] = {}
        self._operations: dict[str, Callable[..., Awaitable[Any]]] = {
            "prepare": self.prepare,
            "ports": self.ports,
            "start": self.start,
            "signal": self.signal,
            "look": self.look,
            "profile": self.profile,
            "sweep": self.sweep,
        }
        self._profiler: Any = None

    async def answer(self, message: Message) -> None:
        try:
            value = await self._operations[message["op"]](**message["arguments"])
            self.uplink.tell("reply", id=message["id"], value=value)
        except OutriderError as error:
            self.uplink.tell("reply", id=message["id"], error=[error.cause, error.remedy])
        except Exception as error:
            cause = f"the agent on {os.uname().nodename} failed at `{message['op']}`: {error!r}"
            self.uplink.tell("reply", id=message["id"], error=[cause, "Check that node's limits."])

    async def prepare(self, commands: list[Message], cloud: str | None, url: str | None) -> Message:
        from outrider.launch import preflight

        if cloud:
            from outrider.launch.agent import clouds

            clouds.watch(cloud, url, self.uplink)
        return await asyncio.to_thread(preflight.survey, commands, thorough=False)

    async def ports(self, count: int, within: list[int] | None) -> list[int]:
        return machine.free_ports(count, within)

    async def start(
        self, ranks: list[Message], peers: dict[str, list[str]], window: float, **how: Any
    ) -> None:
        self.desk.peers = peers
        await self.ranks.start(ranks, self.desk.environment, **how)
        if not self._sampling:
            self._sampling = True
            self.uplink.background(self._sample(window))

    def hear(self, number: int) -> None:
        self._heard[number] = time.monotonic()
        self.uplink.tell("signalled", number=number)

    async def signal(
        self, number: int, preempting: bool = False, ending: bool = True, relayed: bool = False
    ) -> None:
        """A `relayed` signal is one that some process of ours received."""
        if preempting:
            self.desk.preempting.set()
        ending = preempting or (ending and number in ENDING)
        if relayed and "SLURM_JOB_ID" in os.environ:
            self.ranks.signal(0, ending)
            self.uplink.background(self._signal_unless_heard(number, ending))
        else:
            self.ranks.signal(number, ending)

    async def _signal_unless_heard(self, number: int, ending: bool) -> None:
        """Slurm signals every process of a step, and a second signal can break a checkpoint."""
        since, running = time.monotonic() - SLURM_SPREAD_S, self.ranks.running()
        await asyncio.sleep(SLURM_SPREAD_S)
        if self._heard.get(number, 0) < since and any(r in running for r in self.ranks.running()):
            self.ranks.signal(number, ending)

    async def look(self, helpers: bool) -> list[Message]:
        from outrider.launch.agent.views import look

        return await look(self.ranks.running(), self.desk, helpers)

    async def profile(self, action: str, **options: Any) -> Any:
        from outrider.launch.agent.profiler import Profiler

        self._profiler = self._profiler or Profiler(self.ranks, self.desk, self.uplink)
        if action == "start":
            return await self._profiler.start(**options)
        return await self._profiler.stop(**options)

    async def sweep(self, grace: float) -> None:
        await self.ranks.sweep(grace)
        self.desk.preempting = asyncio.Event()

    async def _sample(self, window: float) -> None:
        await asyncio.sleep(1)  # A job that is over by now does not pay for psutil's import.
        from outrider.launch.agent.resources import Sampler

        sampler = Sampler(self.ranks, self.desk, min(max(window / 8, 1.0), 5.0))
        while True:
            with suppress(OSError):
                self.uplink.tell("samples", samples=await sampler.sample())
            await asyncio.sleep(sampler.interval)
