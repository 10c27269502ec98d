"""Keeping a forked child from waiting for a lock whose thread stayed in the parent."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property


def at_fork(**steps: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**steps)


def _renew_property_locks() -> None:
    """Before Python 3.12, a cached property holds one lock for all instances while it computes."""
    ours = [x for name, x in list(sys.modules.items()) if name.startswith("posteriori.")]
    for kind in {x for module in ours for x in vars(module).values() if isinstance(x, type)}:
        for each in vars(kind).values():
            if isinstance(each, cached_property):
                vars(each)["lock"] = threading.RLock()


if sys.version_info < (3, 12):
    at_fork(after_in_child=_renew_property_locks)
