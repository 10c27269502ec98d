"""What is done with a finished fit, timed beside peers."""
