"""Ordinary differential equations, solved in machine code with their sensitivities.

`equations` has the right side as a graph, `routines` compiles it, `stepping` is the adaptive
solver, and `solver` makes all that one operation of a model's graph.
"""
