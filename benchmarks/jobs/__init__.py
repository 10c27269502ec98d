"""The jobs of docs/jobs, timed beside peers."""
