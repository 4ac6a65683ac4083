"""Where a node's ranks call in: for their context, a device lock, or to offer their probe."""

import asyncio
import json
import os
import socket
import struct
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from outrider.launch.agent.ranks import Rank, Ranks
from outrider.launch.agent.uplink import Uplink

MAX_LINE = 4 << 20


class Probe:
    """The thread inside one of a rank's processes. It is mute while its process holds the GIL."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._answers: list[asyncio.Future[dict[str, Any]]] = []
        self.closed = False
        """Its process is exiting."""

    async def listen(self) -> None:
        try:
            while line := await self._reader.readline():
                self._answers.pop(0).set_result(json.loads(line))
        finally:
            self.closed = True
            for answer in self._answers:
                answer.set_result({"error": "it has exited"})

    async def ask(self, op: str, *arguments: object, within: float) -> dict[str, Any]:
        """The probe's `value` or `error`."""
        if self._answers:  # One question at a time.
            await asyncio.wait(self._answers, timeout=within)
        if not self.closed and not self._answers:
            answer = asyncio.get_running_loop().create_future()
            self._answers.append(answer)
            _say(self._writer, {"op": op, "arguments": arguments})
            await asyncio.wait([answer], timeout=within)
            if answer.done():
                return dict(answer.result())
        return {"error": "it does not answer"}


class Desk:
    def __init__(self, ranks: Ranks, uplink: Uplink) -> None:
        self._ranks, self._uplink = ranks, uplink
        self._name = f"outrider-{os.urandom(12).hex()}"
        self._devices: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._server: asyncio.Server | None = None
        self.peers: dict[str, list[str]] = {}
        self.probes: dict[int, Probe] = {}
        self.preempting = asyncio.Event()

    @property
    def environment(self) -> dict[str, str]:
        """What the hook in a rank needs to know."""
        with suppress(OSError):
            if os.getuid() and Path("/proc/sys/kernel/yama/ptrace_scope").read_text() == "1\n":
                return {"OUTRIDER_AGENT": self._name, "OUTRIDER_PTRACER": str(os.getpid())}
        return {"OUTRIDER_AGENT": self._name}

    async def open(self) -> None:
        self._server = await asyncio.start_unix_server(
            lambda reader, writer: self._uplink.background(self._attend(reader, writer)) and None,
            f"\0{self._name}",
            limit=MAX_LINE,
            backlog=1024,
        )

    def close(self) -> None:
        if self._server:
            self._server.close()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("3i", peer)
        try:
            if os.getuid() not in (uid, 0):
                return
            call = json.loads(await reader.readline())
            rank = self._ranks.by_number[call["rank"]]
            match call["for"]:
                case "probe":
                    self.probes[pid] = Probe(reader, writer)
                    await self.probes[pid].listen()
                case "context":
                    _say(writer, rank.spec["context"] | {"peers": self.peers})
                case "ready":
                    self._uplink.tell("ready", rank=rank.number, by="call")
                case "lock":
                    await self._lend_devices(rank, reader, writer)
                case "preempting":
                    told = self._uplink.background(self._tell_preempting(writer))
                    await reader.read(1)
                    told.cancel()
        except (OSError, ValueError, LookupError, TypeError):
            pass  # The caller went away, or was never one of ours.
        finally:
            writer.close()

    async def _tell_preempting(self, writer: asyncio.StreamWriter) -> None:
        await self.preempting.wait()
        _say(writer, True)

    async def _lend_devices(
        self, rank: Rank, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Locks are taken in one order, and come back when the holder hangs up or dies."""
        async with AsyncExitStack() as held:
            for device in sorted(set(rank.spec["devices"])):
                await held.enter_async_context(self._devices[device])
            _say(writer, True)
            await reader.read(1)


def _say(writer: asyncio.StreamWriter, message: object) -> None:
    writer.write(json.dumps(message).encode() + b"\n")
