"""Where a process runs. A new engine is one module here and one line in `ENGINES`."""

from importlib import import_module
from typing import TYPE_CHECKING

from outrider.errors import OutriderError

if TYPE_CHECKING:
    from outrider.engines.base import Engine

ENGINES = {
    "local": "LocalEngine",
    "slurm": "SlurmEngine",
    "dask": "DaskEngine",
}


def load(name: str, **options: object) -> "Engine":
    """Open the named engine. `options` are those of its class."""
    if name not in ENGINES:
        raise OutriderError(f"there is no engine `{name}`", f"Choose from {', '.join(ENGINES)}.")
    engine: Engine = getattr(import_module(f"{__name__}.{name}"), ENGINES[name])(**options)
    return engine
