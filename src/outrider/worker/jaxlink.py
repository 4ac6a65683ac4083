"""JAX's CPU collectives listen wherever the host's name leads, and no variable changes that."""

from __future__ import annotations

import os
import sys
from functools import partial

_FACTORY = "make_gloo_tcp_collectives"


def follow_gloo_interface() -> None:
    """Have them use GLOO_SOCKET_IFNAME, as torch's do. A JAX that looks different is left alone."""
    library = getattr(sys.modules.get("jax._src.lib"), "_jax", None)
    make = getattr(library, _FACTORY, None)
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
    if make and interface and "interface: str" in (make.__doc__ or ""):
        setattr(library, _FACTORY, partial(make, interface=interface))
