"""Running a plan: one route for each method."""
