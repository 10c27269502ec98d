"""A regression with correlated residuals: `condensing` its rows, and its effects in `collapse`."""
