"""Slurm: independent tasks as job arrays, and gangs as steps of an allocation."""

from outrider.engines.slurm.arrays import SlurmEngine as SlurmEngine
