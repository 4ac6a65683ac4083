"""An agent's life on a node: `python -m` of this is what engines start."""

import asyncio
import os
import socket
import sys
from contextlib import suppress

from outrider.engines.seat import MOST_ROWS_VARIABLE, ROWS_VARIABLE
from outrider.errors import OutriderError
from outrider.launch import agent
from outrider.launch.cluster import sockets
from outrider.launch.cluster.dialing import NotMet
from outrider.launch.cluster.joining import Guest
from outrider.launch.cluster.ticket import Ticket
from outrider.launch.cluster.trust import SECRET_VARIABLE

MODULE = "outrider.launch.cluster.node"


def notify(text: str) -> None:
    from outrider.report.text import clean

    with suppress(OSError):
        print(f"outrider: {clean(text)}", file=sys.stderr, flush=True)


def attend(ticket: Ticket, secret: bytes) -> int:
    """Join the job and run this node's ranks. A node started by hand returns the job's status."""
    if ticket.cwd:
        with suppress(OSError):  # A node that lacks the folder stays in the engine's.
            os.chdir(ticket.cwd)
    try:
        while (status := asyncio.run(_attend(ticket, secret))) is None:
            pass
    except NotMet as error:
        notify(str(error))
        return 1
    return status


async def _attend(ticket: Ticket, secret: bytes) -> int | None:
    """None: the coordinator restarts the job, and calls a new meeting."""
    speaks = ticket.by_hand and ticket.index != 0
    guest = Guest(ticket, secret, notify)
    try:
        addresses = sockets.own_addresses(ticket.interface)
        rows = int(os.environ.get(ROWS_VARIABLE, 0))
        try:
            met = await guest.join(addresses, sockets.own_stack(), rows)
        except OSError as error:
            cause = f"lost the coordinator while the nodes met ({sockets.describe(error)})"
            raise NotMet(cause, "See its output.") from error
        if ROWS_VARIABLE in os.environ:
            os.environ[MOST_ROWS_VARIABLE] = str(met["rows"])
        if speaks:
            notify(f"{socket.gethostname()} is node {met['you']}; output goes to {met['host']}")
        status = await agent.serve(guest.channel, stdin=ticket.by_hand and not speaks)
        guest.channel.close()
        if speaks and await guest.invited_again():
            return None
    finally:
        guest.close()
    if status is None:
        cause = f"lost the coordinator on {met['host']} ({guest.lost or 'it hung up'})"
        raise NotMet(f"{cause}, and ended this node's ranks", "See its output.")
    if speaks and status:
        notify(f"the job failed; on {met['host']}, see: outrider explain {met['run']}")
    return status if speaks else 0


def main() -> int:
    try:
        return attend(Ticket.from_env(), bytes.fromhex(os.environ.pop(SECRET_VARIABLE)))
    except OutriderError as error:
        notify(str(error))
        return 2


if __name__ == "__main__":
    sys.exit(main())
