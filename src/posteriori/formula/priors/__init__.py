"""A formula's priors: as text, matched to parameters, and by default."""
