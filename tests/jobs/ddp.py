"""Fits a line with DDP, each rank on its share of the rows, and prints the weights.

It resumes from checkpoint.pt. With the argument `crash`, rank 1 is killed half-way the first time.
"""

import json
import os
import signal
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
rows = torch.randn(64, 3, dtype=torch.float64)
targets = rows @ torch.tensor([[1.0], [-2.0], [0.5]], dtype=torch.float64)
plain, first = torch.nn.Linear(3, 1, dtype=torch.float64), 0
if os.path.exists("checkpoint.pt"):
    first, weights = torch.load("checkpoint.pt")
    plain.load_state_dict(weights)
model = DistributedDataParallel(plain)
optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(first, 20):
    if step == 10 and "crash" in sys.argv and first == 0:
        if rank == 0:
            torch.save((step, plain.state_dict()), "checkpoint.pt")
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(model(rows[rank::world]), targets[rank::world]).backward()
    optimiser.step()
print(json.dumps({"first": first, "weights": plain.weight.flatten().tolist()}))
dist.barrier()
os._exit(0)  # Now and then gloo's threads abort an interpreter that finalizes under load.
