"""Real training across two hosts whose names lead to a network that does not work."""

import pytest

from cluster.pair import EXAMPLES, TWO_NETWORKS


@pytest.mark.parametrize("example", ["torch_ddp", "tensorflow_mirrored", "jax_sharded"])
def test_gradients_are_shared_with_no_interface_setting(nodes, example):
    job = nodes(TWO_NETWORKS)
    for host in job.lab.hosts.values():
        host.drop("10.9.0.0/24")
    job.succeed("--hang-timeout", 90, EXAMPLES / f"{example}.py")
    # Alone, rank 0 would learn 1 and rank 1 would learn 2.
    assert "rank 0 learned 1.500" in job.output(0)
    assert "rank 1 learned 1.500" in job.output(1)
