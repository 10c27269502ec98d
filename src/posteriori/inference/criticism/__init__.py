"""Judging and comparing fitted models."""

from posteriori.inference.criticism.comparison import compare
from posteriori.inference.criticism.cross_validation import cv
from posteriori.inference.criticism.leave_one_out import loo
from posteriori.inference.criticism.power_scaling import sensitivity
from posteriori.inference.criticism.predictive_checks import check
from posteriori.inference.criticism.simulated_fits import sbc

__all__ = ["check", "compare", "cv", "loo", "sbc", "sensitivity"]
