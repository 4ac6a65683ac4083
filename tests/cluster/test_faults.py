"""Nodes die, networks split, and strangers knock."""

import signal
import sys
import time

from cluster.pair import ONE_NETWORK, TWO_NETWORKS, WAIT
from netlab import finish, inner, until

HASTY = {"OUTRIDER_LOST_AFTER": "3"}


def test_a_dead_node_is_named_and_ends_its_own_ranks(nodes):
    job = nodes(ONE_NETWORK)
    job.all_waiting(env={"OUTRIDER_LOST_AFTER": "7"})
    job.lab["b"].drop()  # Its beats still get out, and must not pass for answers.
    first, second = job.finish()
    assert (first.returncode, second.returncode) == (1, 1)
    cause = job.cause()
    assert (cause.kind, cause.ranks) == ("node", [1])
    assert "b (node 1) stopped answering at 10.1.0.2" in cause.summary
    assert "lost the coordinator on a" in second.stderr
    until(lambda: not job.lab["a"].processes() + job.lab["b"].processes())


def test_a_node_that_answers_elsewhere_is_a_network_fault(nodes):
    job = nodes(TWO_NETWORKS)
    job.all_waiting(env=HASTY)
    job.lab["b"].drop("10.1.0.0/24")
    finish(job.started["a"])
    assert job.cause().kind == "network"
    assert "though it answers at 10.9.0.2" in job.cause().summary


def test_a_split_that_spares_the_coordinator_is_named(nodes):
    job = nodes(TWO_NETWORKS)
    job.all_waiting("--interface", "eth0", env=HASTY)
    job.lab["b"].drop("10.9.0.0/24")
    assert [done.returncode for done in job.finish()] == [1, 1]
    assert job.cause().kind == "network"
    assert "the network 10.9.0.0/24 split" in job.cause().summary


def test_a_blip_and_a_stopped_agent_are_survived(nodes):
    job = nodes(ONE_NETWORK)
    job.all_waiting()
    job.lab["b"].drop()
    time.sleep(3)
    job.lab["b"].heal()
    inner(job.started["b"]).suspend()
    time.sleep(13)  # Longer than it takes to give up on a dead node.
    job.started["b"].send_signal(signal.SIGCONT)
    (job.folder / "go").touch()
    assert [done.returncode for done in job.finish()] == [0, 0]


def test_a_node_that_stays_frozen_is_named(nodes):
    job = nodes(ONE_NETWORK)
    job.all_waiting(env={"OUTRIDER_LOST_AFTER": "2"})
    inner(job.started["b"]).suspend()
    assert finish(job.started["a"]).returncode == 1
    assert "b (node 1) is up, but has been frozen" in job.cause().summary


def test_nothing_outlives_a_killed_coordinator(nodes):
    job = nodes(ONE_NETWORK)
    job.all_waiting()
    inner(job.started["a"]).kill()
    assert finish(job.started["b"]).returncode == 1
    until(lambda: not job.lab["a"].processes() + job.lab["b"].processes())


def test_a_replaced_node_rejoins_for_the_restart(nodes):
    job = nodes({"a": ["10.1.0.1"], "b": ["10.1.0.2"], "c": ["10.1.0.3"]})
    job.all_waiting("--max-restarts", 1)
    inner(job.started["c"]).kill()
    finish(job.started["c"])
    until(lambda: len(job.events("attempt")) == 2)
    (job.folder / "go").touch()
    job.start("c", "--max-restarts", 1, "--", *WAIT)
    assert [done.returncode for done in job.finish()] == [0, 0, 0]


STRANGER = """
import os, resource, socket, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
def knock():
    while True:
        try:
            return socket.create_connection(("10.1.0.1", 29500))
        except ConnectionRefusedError:
            time.sleep(0.05)
for junk in (b"GET / HTTP/1.1\\r\\n\\r\\n", b"\\xff" * 9, b"\\0\\0\\0\\1\\x80", os.urandom(999)):
    with knock() as connection:
        connection.sendall(junk)
silent = [knock() for _ in range(3000)]
print("waiting", flush=True)
time.sleep(600)
"""


def test_strangers_at_the_door_change_nothing(nodes):
    job = nodes(ONE_NETWORK)
    limited = ("sh", "-c", 'ulimit -n 1024; exec "$@"', "-", "outrider")
    job.start("a", "true", launcher=limited)
    stranger = job.lab["b"].start(sys.executable, "-c", STRANGER)
    assert stranger.stdout.readline() == "waiting\n"
    job.start("b", "true")
    first, second = job.finish()
    assert (first.returncode, second.returncode) == (0, 0)
    assert "Traceback" not in first.stderr
