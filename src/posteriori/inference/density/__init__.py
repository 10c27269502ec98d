"""A model's log density on unconstrained coordinates, and what is known of its shape."""
