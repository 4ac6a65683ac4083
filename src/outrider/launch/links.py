"""The coordinator's end of the channels: calls to agents, and what agents send unasked."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from typing import Any

from outrider.errors import OutriderError
from outrider.launch.fleet import Node
from outrider.launch.wire import Message


class Links:
    """A lost node is reported once, as the message `lost`. Calls to it return None."""

    def __init__(self, nodes: list[Node], receive: Callable[[Node, Message], None]) -> None:
        self.nodes = nodes
        self.lost: set[int] = set()
        self._receive = receive
        self._ids = count()
        self._calls: dict[int, dict[int, asyncio.Future[Message]]] = {n.index: {} for n in nodes}
        self._readers = [asyncio.create_task(self._read(node)) for node in nodes]

    async def call(self, node: Node, op: str, **arguments: object) -> Any:
        if node.index in self.lost:
            return None
        number = next(self._ids)
        reply = self._calls[node.index][number] = asyncio.get_running_loop().create_future()
        with suppress(ConnectionError):
            await node.channel.send({"op": op, "id": number, "arguments": arguments})
        message = await asyncio.shield(reply)
        if "error" in message:
            raise OutriderError(*message["error"])
        return message.get("value")

    async def call_all(self, op: str, **arguments: object) -> list[Any]:
        """The answers of the nodes that are still there."""
        answers = await asyncio.gather(*(self.call(n, op, **arguments) for n in self.nodes))
        return [answer for answer in answers if answer is not None]

    async def look(self, *, helpers: bool = True) -> list[Message]:
        return [view for views in await self.call_all("look", helpers=helpers) for view in views]

    async def end(self, status: int) -> None:
        for reader in self._readers:
            reader.cancel()
        await _quietly(node.channel.send({"op": "end", "status": status}) for node in self.nodes)
        for node in self.nodes:
            node.channel.close()

    async def _read(self, node: Node) -> None:
        calls = self._calls[node.index]
        while True:
            try:
                message = await node.channel.receive()
            except ConnectionError as error:
                self.lost.add(node.index)
                lost = {"op": "lost", "error": str(error)}
                asyncio.get_running_loop().call_soon(self._receive, node, lost)
                while calls:
                    calls.popitem()[1].set_result({})
                return
            if message["op"] == "reply":
                calls.pop(message["id"]).set_result(message)
            else:
                # As a callback, so that a fault in handling one message cannot deafen us.
                asyncio.get_running_loop().call_soon(self._receive, node, message)


async def _quietly(sends: Iterable[Any]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*sends, return_exceptions=True), 5)
