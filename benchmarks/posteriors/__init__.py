"""Effective draws per second on reference posteriors, for posteriori and its peers."""
