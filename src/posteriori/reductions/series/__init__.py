"""Integrating Gaussian time series out of a Gaussian likelihood.

`collapse` is the way in, and `walks` first restates cumulative sums as series. The `regression`
beside the series needs their `products`, which come from a Fourier basis where the rows are evenly
spaced (`spectrum`, `cyclic`), and else from the `kalman` filter of their `state_space`. The series
are drawn back by `forward_sampling`, or if the state is large by the compiled `smoother`.
"""
