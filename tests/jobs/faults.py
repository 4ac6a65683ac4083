"""A small DDP training on gloo, with one fault, or one awkward but healthy habit, on one rank.

Usage: faults.py NAME [RANK] [SECONDS]. The fault strikes at the third step, and first writes the
time to the file that FAULT_CLOCK names.
"""

import ctypes
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

NAME = sys.argv[1]
VICTIM = int(sys.argv[2]) if sys.argv[2:] else 1
SECONDS = float(sys.argv[3]) if sys.argv[3:] else 30
RANK = int(os.environ["RANK"])


def exception():
    raise ValueError("the loss is not a scalar")


slow_cleanup = stuck_cleanup = exception


def segfault():
    ctypes.string_at(0)


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


def silent_exit():
    os._exit(3)


def early_exit():
    sys.exit(0)


def sleeps():
    time.sleep(3600)


spinning_waiters = times_out = sleeps


def deadlock():
    first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def other():
        with second:
            both.wait()
            first.acquire()

    threading.Thread(target=other, daemon=True).start()
    with first:
        both.wait()
        second.acquire()


def stopped():
    os.kill(os.getpid(), signal.SIGSTOP)


def spins():
    turns = 0
    while True:
        turns += 1


def chatty_poll():
    while not os.path.exists("never-made"):
        print("waiting for the index")
        time.sleep(0.2)


def mismatch():
    dist.barrier(group=SIDE)


class Blocking(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return os.read(os.pipe()[0], 1)


def loader():
    list(torch.utils.data.DataLoader(Blocking(), num_workers=1))


def healthy_evaluation():
    end, matrix = time.monotonic() + SECONDS, torch.rand(200, 200)
    while time.monotonic() < end:
        matrix = torch.tanh(matrix @ matrix)


def healthy_checkpoint():
    def save_checkpoint():
        time.sleep(SECONDS)

    save_checkpoint()


def healthy_slow_writes():
    with open(os.devnull, "wb", buffering=0) as file:
        for _ in range(int(SECONDS)):
            file.write(bytes(100_000))
            threading.Event().wait(1)


def healthy_paced():
    for _ in range(int(SECONDS * 2)):
        time.sleep(0.5)


def healthy_gil():
    """Computes in C without ever letting go of the GIL."""
    began = time.monotonic()
    sum(range(10_000_000))
    sum(range(int(10_000_000 * SECONDS / (time.monotonic() - began))))


def healthy_server():
    from http.server import BaseHTTPRequestHandler, HTTPServer

    server = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
    threading.Timer(SECONDS, server.shutdown).start()
    server.serve_forever()


def healthy_handled_error():
    import traceback

    try:
        raise ConnectionResetError("the metrics server hung up")
    except OSError:
        traceback.print_exc()


def hang_up_on_peers():
    """What the process group's destructor does, whenever its last reference goes."""
    for connection in psutil.Process().net_connections("tcp"):
        if connection.status == psutil.CONN_ESTABLISHED:
            with socket.socket(fileno=os.dup(connection.fd)) as line, suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)


def train():
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    for step in range(5):
        if step == 2 and RANK == VICTIM:
            time.sleep(0.5)  # An exit can deadlock with gloo's threads while they release a step.
            if clock := os.environ.get("FAULT_CLOCK"):
                with open(clock, "w") as file:
                    file.write(str(time.time()))
            globals()[NAME]()
        work = dist.all_reduce(torch.ones(1), async_op=True, group=MAIN)
        while NAME == "spinning_waiters" and not work.is_completed():
            pass  # As a rank that waits in NCCL does.
        work.wait()
        model(torch.ones(2, 4)).sum().backward()


dist.init_process_group("gloo")
patience = timedelta(seconds=SECONDS if NAME == "times_out" else 1800)
MAIN, SIDE = dist.new_group(timeout=patience), dist.new_group()
dist.barrier()
try:
    train()
finally:
    dist.destroy_process_group()
    if RANK == VICTIM and NAME.endswith("_cleanup"):
        hang_up_on_peers()
        time.sleep(1.5 if NAME == "slow_cleanup" else 3600)
os._exit(0)  # Now and then gloo's threads abort an interpreter that finalizes under load.
