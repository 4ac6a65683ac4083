"""Fits y = w x with torch's DDP. Rank r sees only w = r + 1; shared gradients find the mean."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.4)
x = torch.ones(4, 1)
for _ in range(20):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), x * (dist.get_rank() + 1)).backward()
    optimizer.step()
print(f"rank {dist.get_rank()} learned {model.module.weight.item():.3f}")
dist.barrier()
dist.destroy_process_group()
time.sleep(0.5)  # gloo's threads abort a process that exits while they still release tensors.
