"""Plain arrays to charts and Matplotlib figures, one module per kind of plot.

Importing this package does not import Matplotlib; `canvas.new_figure` does.
"""
