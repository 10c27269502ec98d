"""Hamiltonian Monte Carlo: NUTS, its warm-up and its cheaper moves."""
