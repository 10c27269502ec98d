"""Predictions for fitted or new rows, and the effects of changing a column."""
