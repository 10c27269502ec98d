"""The machine code of quadrature. Each lane of a vector holds another value of the shared unknowns.

So rows and groups are plain loops, whatever their sizes. `preparing`, `runs` and `lattice` are
compiled for each likelihood, while `groups` and `points` are the same for all.
"""
