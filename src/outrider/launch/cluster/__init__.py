"""A job on many machines. `start` decides whether this process coordinates, serves or submits."""

import os
from typing import TYPE_CHECKING

from outrider.errors import OutriderError

if TYPE_CHECKING:
    from outrider.launch.job import Job


def start(job: "Job") -> int:
    """Return the exit status. Each way imports only its own code."""
    placement = job.placement
    in_slurm = "SLURM_JOB_ID" in os.environ and placement.on in (None, "slurm")
    if placement.on == "slurm":
        from outrider.launch.cluster import submission
        from outrider.launch.cluster.fleet import QUEUED_VARIABLE

        submitted = in_slurm and QUEUED_VARIABLE in os.environ  # We are that job's script.
        if not submitted and (placement.detach or placement.dry_run or not in_slurm):
            return submission.start(job)
    elif placement.engine_options and placement.on != "spark":
        raise OutriderError("--engine-option is for sbatch and Spark", "Add --on slurm or spark.")
    if in_slurm:
        from outrider.launch.cluster import allocation

        return allocation.start(job)
    if placement.on:
        from outrider.launch.cluster.hosted import command

        return command.start(job)
    from outrider.launch.cluster import by_hand

    if not placement.master_addr:
        raise OutriderError(
            f"{placement.nnodes} nodes need a place to meet",
            "Give each the same --rdzv-endpoint HOST:PORT, or --master-addr and its --node-rank.",
        )
    return by_hand.start(job, [placement.master_addr])
