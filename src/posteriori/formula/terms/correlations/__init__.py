"""The terms that correlate the residuals of a group: the `serial` ones, and those of `visits`."""
