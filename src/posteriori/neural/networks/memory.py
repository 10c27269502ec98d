"""Memory is estimated before it is taken."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from posteriori.errors import ModelError

# Work that grows with the batch is cut into pieces of about this many numbers.
CHUNK_ENTRIES = 1 << 23

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available(device: torch.device) -> int:
    """The bytes that can still be allocated on a device."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = psutil.virtual_memory().available
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or no limit
            free = min(free, int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    return free


def require(
    needed: int, device: torch.device, what: str, alternatives: Mapping[str, int] | None = None
) -> None:
    """Refuse work that needs more bytes than are free, naming the first alternative that fits."""
    free = available(device)
    if needed <= free:
        return
    fitting = (
        f"Use {setting}, which needs {_in_words(size)}."
        for setting, size in (alternatives or {}).items()
        if size <= free
    )
    raise ModelError(
        f"{what} needs {_in_words(needed)} of memory, but {_in_words(free)} is free on {device}. "
        + next(fitting, "Free some memory, or use a smaller network or fewer rows at a time.")
    )


def _in_words(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1e3:.1f} kB"
