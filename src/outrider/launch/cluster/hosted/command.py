"""`outrider run --on spark` and `--on dask`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from outrider.engines.seat import SeatedGang
from outrider.errors import OutriderError
from outrider.launch.cluster.fleet import ClusterFleet
from outrider.launch.job import Job, Placement
from outrider.launch.run import run_job


def start(job: Job) -> int:
    """Each rank takes a slot, unless --nnodes says how many slots share them."""
    size = job.placement.nnodes
    counts = [role.count for role in job.roles if not role.service]
    if size is None and None not in counts:
        size = sum(filter(None, counts)) or None
    with (_spark if job.placement.on == "spark" else _dask)(job.placement, size) as gang:
        return run_job(job, fleet_on(gang, job.placement, os.getcwd())).status


def fleet_on(gang: SeatedGang, placement: Placement, cwd: str | None = None) -> ClusterFleet:
    if gang.on_one_machine and not placement.interface:
        placement = replace(placement, interface="lo")
    return ClusterFleet(gang, placement, cwd)


@contextmanager
def _spark(placement: Placement, size: int | None) -> Iterator[SeatedGang]:
    from outrider.engines.spark import SparkGang, connect

    settings = [option.partition("=") for option in placement.engine_options]
    if wrong := [key for key, equals, _ in settings if not (equals and key.startswith("spark."))]:
        raise OutriderError(f"{wrong[0]} is no Spark setting", "Write it as spark.KEY=VALUE.")
    with connect(placement.scheduler, {key: value for key, _, value in settings}) as session:
        yield SparkGang(session, size)


@contextmanager
def _dask(placement: Placement, size: int | None) -> Iterator[SeatedGang]:
    from outrider.engines.dask import DaskGang, connect

    with connect(placement.scheduler) as client:
        yield DaskGang(client, size)
