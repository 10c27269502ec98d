"""Whether default priors give intervals that cover fixed true values, in awkward designs."""
