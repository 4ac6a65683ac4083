"""The fit of torch_ddp.py with JAX, on an array that is sharded across the ranks."""

import jax
import numpy
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import outrider

job = outrider.context()
jax.distributed.initialize(job.coordinator, job.world_size, job.rank)
rows = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
y = jax.make_array_from_process_local_data(rows, numpy.full(4, job.rank + 1.0))
gradient = jax.jit(jax.grad(lambda weight, y: ((weight - y) ** 2).mean()))
weight = 0.0
for _ in range(20):
    weight -= 0.4 * float(gradient(weight, y))
print(f"rank {job.rank} learned {weight:.3f}")
