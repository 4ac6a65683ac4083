"""The fleet of one machine: an agent forked from this process."""

import asyncio
import os
import socket
import sys
from typing import NoReturn

from outrider.launch import agent
from outrider.launch.agent.family import adopt_orphans, kill_descendants
from outrider.launch.fleet import Fleet, Node, NoFleet
from outrider.launch.wire import Channel
from outrider.record.writer import Recorder


class LocalFleet(Fleet):
    """Forks when it is made, so make it before any thread or event loop.

    Each of the two processes clears up after the other: whichever is killed, no rank outlives it.
    """

    clustered = False

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._node: Node | None = None
        adopt_orphans()
        self._pid = os.fork()
        if self._pid == 0:
            self._socket.close()
            _be_agent(theirs)
        theirs.close()

    async def meet(self, recorder: Recorder) -> list[Node]:
        if self._node:
            raise NoFleet(await self.why_lost(self._node, "it cannot be started again"))
        self._node = Node(0, os.uname().nodename, await _channel(self._socket), shares_files=True)
        return [self._node]

    async def close(self) -> None:
        if self._node is None:
            self._socket.close()
        _, status = await asyncio.to_thread(os.waitpid, self._pid, 0)
        if status:
            kill_descendants()


async def _channel(end: socket.socket) -> Channel:
    return Channel(*await asyncio.open_connection(sock=end, limit=1 << 20))


def _be_agent(end: socket.socket) -> NoReturn:
    async def serve() -> None:
        await agent.serve(await _channel(end), stdin=True)

    try:
        os.setsid()  # A signal to the launcher's group must leave the agent to clear up.
        asyncio.run(serve())
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)
