"""Captures the framework's own trace, from inside the rank and with no profiler server."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

_stop: Callable[[], object] | None = None


def start(folder: str) -> str:
    """Begin a trace that TensorBoard opens from `folder`. Return the framework's name."""
    global _stop
    if torch := sys.modules.get("torch"):
        if torch.autograd.profiler._is_profiler_enabled:
            raise RuntimeError("the job is running torch's profiler itself")
        profiler = torch.profiler.profile(
            on_trace_ready=torch.profiler.tensorboard_trace_handler(
                folder, f"rank-{os.environ['OUTRIDER_RANK']}"
            ),
            experimental_config=torch.profiler._ExperimentalConfig(profile_all_threads=True),
        )
        profiler.start()
        _stop = profiler.stop
        return "torch"
    if tensorflow := sys.modules.get("tensorflow"):
        options = tensorflow.profiler.experimental.ProfilerOptions(python_tracer_level=0)
        tensorflow.profiler.experimental.start(folder, options)
        _stop = tensorflow.profiler.experimental.stop
        return "tensorflow"
    raise RuntimeError("it uses neither torch nor TensorFlow")


def stop() -> None:
    global _stop
    finish, _stop = _stop, None
    if finish:
        finish()
