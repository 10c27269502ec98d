"""The posterior of one quantity: its statistics, its arithmetic and its display."""
