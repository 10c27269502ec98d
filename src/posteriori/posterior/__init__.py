"""What can be done with a `Fit`, and `Posterior`, the front that users hold."""
