"""Gaussian mixed models, at many values of their scales at once and with nothing to compile.

`levels` sorts the effects, and `statistics` replaces the rows. `marginal` and `draws` write the
algebra down as a `program`: lists of multiplications, which the `steps` of every model carry out.
"""
