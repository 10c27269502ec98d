"""Gaussian approximations, importance sampling, SMC and bridge sampling."""
