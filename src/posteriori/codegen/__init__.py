"""From a graph to fused vector loops in machine code. Nothing here knows any statistics.

`kernel.Kernel` serves samplers; `batches.Batch` evaluates at many points, and loads LLVM only if
that pays.
"""
