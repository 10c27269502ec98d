"""Adding rows to those of a fit, and letting them go where a closed form sums them up."""
