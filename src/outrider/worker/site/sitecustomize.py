"""Python loads this at start-up in every rank, because the launcher puts it on PYTHONPATH.

It steps aside for the job's own `sitecustomize`, and has to parse on any Python.
"""

import os
import sys

_here = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _here]

if sys.version_info >= (3, 9):  # noqa: UP036
    # The job's interpreter need not have Outrider installed, so the package is loaded from here.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(_here))))
    try:
        import outrider  # noqa: F401
    finally:
        del sys.path[0]
    from outrider.worker import hook

    hook.install()

# If the job has no `sitecustomize`, this raises the ImportError that Python expects and ignores.
_ours = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
