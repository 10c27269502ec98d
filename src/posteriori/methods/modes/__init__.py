"""Finding modes of a log density, and the curvature there."""
