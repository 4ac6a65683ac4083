"""Four ranks average their shards over sockets. Rank 2's shard holds a value that is no number.

Rank 2 hangs up before it reports its error, so its peers fail first and loudest.

    outrider run -n 4 examples/average.py
"""

import os
import time
from multiprocessing.connection import Client, Listener

import outrider

SHARDS = ["0.5 0.25 0.75", "0.125 0.5 0.625", "0.25 n/a 0.5", "0.875 0.75 0.375"]
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def connect():
    if rank == 0:
        with Listener(address, backlog=world) as listener:
            return [listener.accept() for _ in range(world - 1)]
    while True:
        try:
            return [Client(address)]
        except ConnectionRefusedError:
            time.sleep(0.01)


def receive(peer):
    try:
        return float(peer.recv_bytes())
    except EOFError:
        raise ConnectionResetError("Connection closed by peer") from None


def average(value, peers):
    if rank == 0:
        value = (value + sum(map(receive, peers))) / world
    for peer in peers:
        peer.send_bytes(str(value).encode())
    return value if rank == 0 else receive(peers[0])


with outrider.phase("connect"):
    peers = connect()
try:
    for step, text in enumerate(SHARDS[rank % len(SHARDS)].split()):
        print(f"step {step}: mean {average(float(text), peers):.3f}")
finally:
    for peer in peers:
        peer.close()
    time.sleep(0.3 * (rank == 2))
