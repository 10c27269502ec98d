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
    ours = [module for name, module in list(sys.modules.items()) if name.startswith("posteriori.")]
    names = (found for module in ours for found in vars(module).values())
    for kind in {found for found in names if isinstance(found, type)}:
        for attribute in vars(kind).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()


if sys.version_info < (3, 12):
    at_fork(after_in_child=_renew_property_locks)
