"""The Cox model: proportional hazards over a baseline that follows the data."""
