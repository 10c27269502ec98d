"""A sum over many rows at many points, a block of rows at a time.

One point in a pass is bound by memory. Here each block is read once for all points: the products
X b are one matrix product, and a small kernel does the rest while the block is in cache. Nothing
as large as the data is copied or compiled in.

`reading` finds one block's graph, `evaluation` runs it, and `function` is the sum over all blocks.
"""

from posteriori.inference.density.row_blocks.function import Programs, in_row_blocks

__all__ = ["Programs", "in_row_blocks"]
