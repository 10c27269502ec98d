"""Hamiltonian Monte Carlo: NUTS, its warm-up, and cheaper moves for nearly Gaussian targets.

In Python, `nuts` is the sampler. It is warmed up by `warmup`, with `metric`, `restarts` and
`move_choice`, and runs through `chains`. The rest is compiled: `transition` picks each draw's move
among `tree` (on `leapfrog`), `split_hmc` and `independence`, which work in `phase_space`.
"""
