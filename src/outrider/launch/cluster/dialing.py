"""How an agent gets through to its coordinator."""

import asyncio
import time
from collections.abc import Callable

from outrider.errors import OutriderError
from outrider.launch.cluster import sockets, trust
from outrider.launch.cluster.ticket import Ticket
from outrider.launch.wire import Channel

NOTICE_S = 8
UNREACHABLE = "cannot reach the coordinator"


class NotMet(OutriderError):
    """The job failed around this node, although the node was called rightly."""


class Dialer:
    def __init__(self, ticket: Ticket, secret: bytes, notify: Callable[[str], None]) -> None:
        self._ticket, self._secret, self._notify = ticket, secret, notify
        self._errors = dict.fromkeys(ticket.hosts, "no answer")
        self._greeting = 0

    async def find(self) -> tuple[Channel, str]:
        """Try all of the coordinator's addresses at once, and return the first that answers."""
        tries = [asyncio.create_task(self._persist(host)) for host in self._ticket.hosts]
        began, notice = time.monotonic(), NOTICE_S
        try:
            while True:
                done, _ = await asyncio.wait(tries, timeout=0.25, return_when="FIRST_COMPLETED")
                if done:
                    tries.remove(winner := done.pop())
                    return winner.result()
                waited = time.monotonic() - began
                busy = self._greeting and waited < self._ticket.patience_s + sockets.BUSY_S
                if waited > self._ticket.patience_s and not busy:
                    raise NotMet(self._trouble(), self._remedy())
                if waited > notice:
                    self._notify(f"{self._trouble()}; still trying. {self._remedy()}")
                    notice *= 4
        finally:
            for task in tries:
                if not task.cancel() and not task.exception():
                    task.result()[0].writer.close()

    async def dial(self, host: str) -> Channel:
        async with asyncio.timeout(sockets.CONNECT_S):
            plain = Channel(*await asyncio.open_connection(host, self._ticket.port, limit=1 << 20))
        self._greeting += 1
        try:
            async with asyncio.timeout(sockets.BUSY_S):
                return await trust.answer(plain, self._secret)
        except BaseException:
            plain.close()
            raise
        finally:
            self._greeting -= 1

    async def _persist(self, host: str) -> tuple[Channel, str]:
        pause = 0.01
        while True:
            try:
                return await self.dial(host), host
            except (OSError, UnicodeError) as error:
                self._errors[host] = sockets.describe(error)
                if isinstance(error, trust.Distrust) and self._ticket.by_hand:
                    raise OutriderError(
                        f"{sockets.endpoint(host, self._ticket.port)} turned us away: {error}",
                        f"Give every node the same {trust.SECRET_VARIABLE} or --secret-file, "
                        "and the same release; or choose a port that no other job uses.",
                    ) from None
            await asyncio.sleep(pause := min(pause * 1.25, 1))

    def _trouble(self) -> str:
        port = self._ticket.port
        where = (f"{sockets.endpoint(host, port)} ({why})" for host, why in self._errors.items())
        return f"{UNREACHABLE} at {' or '.join(where)}"

    def _remedy(self) -> str:
        if self._ticket.index is None:
            return "Check that one node has that name or address, or give one --node-rank 0."
        return "Check that node 0 runs, and that no firewall is between."
