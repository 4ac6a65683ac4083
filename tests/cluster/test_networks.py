from hypothesis import given
from hypothesis import strategies as st

from outrider.engines.slurm.commands import JobState
from outrider.launch.cluster.networks import ALL_PAIRS_UP_TO, Host, best, candidates, peers
from outrider.launch.cluster.sockets import Address


@given(st.integers(1, 400))
def test_probes_cover_all_pairs_or_a_ring_and_node_0(size):
    for index in range(size):
        chosen, others = peers(index, size), set(range(size)) - {index}
        assert {0, (index + 1) % size} & others <= set(chosen) <= others
        assert set(chosen) == others if size <= ALL_PAIRS_UP_TO else len(chosen) <= 4


def host(number):
    addresses = [
        Address("lo", "127.0.0.1", "127.0.0.0/8", 0),
        Address("docker0", "172.17.0.1", "172.17.0.0/16", 10_000),
        Address("eno1", f"10.0.0.{number}", "10.0.0.0/24", 1000),
        Address(f"ibp{number}s0", f"10.5.0.{number}", "10.5.0.0/24", 100_000),
    ]
    return Host(f"n{number}", f"stack {number}", addresses, f"10.0.0.{number}")


def test_the_faster_link_wins_unless_it_measures_clearly_slower():
    fast, slow = networks = candidates([host(1), host(2)])
    assert [address.interface for address in fast.addresses] == ["ibp1s0", "ibp2s0"]
    fast.rate, slow.rate = 80e6, 110e6
    assert best(networks) is fast
    fast.rate = 2e6
    assert best(networks) is slow


def test_a_running_slurm_job_is_given_no_ending():
    assert JobState("1", "RUNNING", restarts=2).ending(restarts=2) is None
