"""From a graph to fused vector loops in machine code. Nothing here knows any statistics."""

from posteriori.codegen.kernel import Kernel

__all__ = ["Kernel"]
