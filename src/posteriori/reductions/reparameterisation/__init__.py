"""Changes of coordinates in which chains mix better."""
