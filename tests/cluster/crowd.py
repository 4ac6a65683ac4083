"""Many agents in one process, on loopback: the real meeting, with no ranks behind it."""

import asyncio
import json
import os
import resource
import time
from types import SimpleNamespace

from outrider.engines.base import Gang
from outrider.launch.cluster import probe
from outrider.launch.cluster.fleet import ClusterFleet
from outrider.launch.cluster.joining import Guest
from outrider.launch.cluster.sockets import Address
from outrider.launch.cluster.ticket import TICKET_VARIABLE, Ticket
from outrider.launch.job import Placement


class Crowd(Gang):
    """Agents as tasks of the coordinator's own event loop."""

    engine = "crowd"

    def __init__(self, size):
        self.size, self.guests, self.joined = size, [], []

    def place(self, module, env):
        fields = json.loads(env[TICKET_VARIABLE]) | {"patience_s": 200}
        for index in range(self.size):
            guest = Guest(Ticket(**fields | {"index": index}), self.secret, print)
            address = Address("lo", "127.0.0.1", "127.0.0.0/8", 0)
            self.guests.append(guest)
            self.joined.append(asyncio.ensure_future(guest.join([address], "one machine")))
        return []

    def release(self):
        pass


def meet(size):
    """Return the nodes, the seconds that they took to meet, and how many probes they sent."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    probes, reach = [], probe.reach

    async def main():
        crowd = Crowd(size)
        fleet = ClusterFleet(crowd, Placement(interface="lo"))
        crowd.secret = fleet.secret
        began = time.perf_counter()
        nodes = await fleet.meet(SimpleNamespace(path=os.devnull))
        places = [met["you"] for met in await asyncio.gather(*crowd.joined)]
        seconds = time.perf_counter() - began
        await fleet.close()
        for guest in crowd.guests:
            guest.close()
        return [node.index for node in nodes if places[node.index] == node.index], seconds

    probe.reach = lambda *arguments: probes.append(1) or reach(*arguments)
    try:
        return *asyncio.run(main()), len(probes)
    finally:
        probe.reach = reach
