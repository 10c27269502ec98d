"""Checked posteriors of mixed models, timed beside the point estimates of R's packages."""
