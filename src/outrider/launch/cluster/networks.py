"""Which networks could join all nodes, who probes whom, and which of the proven ones is best."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from outrider.launch.cluster.sockets import Address, is_loopback

MOST_NETWORKS = 8
ALL_PAIRS_UP_TO = 16
FAST = 250e6  # Bytes a second. Above this a sample measures our own speed, not the link's.
CLEARLY_SLOWER = 4


@dataclass
class Host:
    """What a node says about its place in the network."""

    name: str
    stack: str
    addresses: list[Address]
    route: str
    """Its own address on the path to the coordinator."""
    advertised: Address | None = None


@dataclass
class Network:
    name: str
    addresses: list[Address]
    """One for each node."""
    answered: int = 0
    failures: list[tuple[int, int, str]] = field(default_factory=list)
    """Who could not reach whom, and why."""
    rate: float = 0.0

    @property
    def proven(self) -> bool:
        return self.answered == len(self.addresses) and not self.failures

    @property
    def pending(self) -> bool:
        return self.answered < len(self.addresses) and not self.failures

    @property
    def speed(self) -> int:
        return min(address.speed for address in self.addresses)


def peers(index: int, size: int) -> list[int]:
    """Whom a node probes, its successor first.

    In a large job that is four others, so that the work grows linearly. The ring crosses every
    split of the nodes in both directions, and all must reach node 0, where frameworks meet.
    """
    steps = range(1, size) if size <= ALL_PAIRS_UP_TO else (1, round(size**0.5), size // 2)
    chosen = dict.fromkeys([*((index + step) % size for step in steps), 0])
    return [peer for peer in chosen if peer != index]


def candidates(hosts: Sequence[Host]) -> list[Network]:
    """Every way to give each node one address, less those that cannot work."""
    found: dict[tuple[str, ...], Network] = {}
    for name, picked in _ways(hosts):
        addresses = [address for address in picked if address]
        # Two machines with one address, as on loopback or a container bridge, are not joined by it.
        owners = {(a.ip, host.stack) for a, host in zip(addresses, hosts, strict=False)}
        ips = tuple(address.ip for address in addresses)
        if len(addresses) == len(hosts) and len(owners) == len(set(ips)):
            found.setdefault(ips, Network(name, addresses))
            if all(map(is_loopback, ips)):
                return [found[ips]]
    routed = {host.route for host in hosts}
    ranked = sorted(found.values(), key=lambda n: (-n.speed, ":" in n.addresses[0].ip))
    surest = max(ranked, key=lambda n: sum(a.ip in routed for a in n.addresses), default=None)
    return [n for place, n in enumerate(ranked) if place < MOST_NETWORKS or n is surest]


def best(proven: Sequence[Network]) -> Network:
    """The fastest link by its own claim, unless a sample shows it to be clearly slower."""
    floor = min(max(network.rate for network in proven) / CLEARLY_SLOWER, FAST)
    return next(network for network in proven if network.rate >= floor)


def _ways(hosts: Sequence[Host]) -> Iterator[tuple[str, list[Address | None]]]:
    def like(first: Address, key: Callable[[Address], object]) -> list[Address | None]:
        return [next((a for a in h.addresses if key(a) == key(first)), None) for h in hosts]

    routes = [next((a for a in h.addresses if a.ip == h.route), None) for h in hosts]
    if any(host.advertised for host in hosts):
        yield (
            "the advertised names",
            [h.advertised or r for h, r in zip(hosts, routes, strict=True)],
        )
        return
    for first in hosts[0].addresses:
        yield first.subnet, like(first, lambda a: a.subnet)
    for first in hosts[0].addresses:  # Routed networks, where each rack or pod has its own subnet.
        yield first.interface, like(first, lambda a: (a.interface, ":" in a.ip))
    yield "the routes to the coordinator", routes
