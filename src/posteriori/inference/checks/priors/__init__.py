"""Whether the priors give way to the data: defaults are widened, and stated ones remarked on."""
