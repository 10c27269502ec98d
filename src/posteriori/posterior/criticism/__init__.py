"""Judging and comparing fitted models."""

from posteriori.posterior.criticism.comparison import compare
from posteriori.posterior.criticism.cross_validation import cv
from posteriori.posterior.criticism.leave_one_out import loo
from posteriori.posterior.criticism.power_scaling import sensitivity
from posteriori.posterior.criticism.predictive_checks import check
from posteriori.posterior.criticism.simulated_fits import calibrate

__all__ = ["calibrate", "check", "compare", "cv", "loo", "sensitivity"]
