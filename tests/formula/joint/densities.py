"""A formula's model at one point, for checks of its density that need no fit."""

import numpy as np

from posteriori.data import read_table
from posteriori.formula import formula_recipe
from posteriori.graph import as_node, evaluate


class AtPoint:
    """A model with each unknown at a random value that its prior allows."""

    def __init__(self, formula, data, **options):
        self.model = formula_recipe(formula, **options).build(read_table(data))
        rng, self.point = np.random.default_rng(0), {}
        for unknown in self.model.unknowns:
            support, shape = unknown.prior.support, unknown.symbol.shape
            free = as_node(rng.normal(0, 0.5, support.free_shape(shape)))
            self.point[unknown.symbol] = self.value(support.transform(free)[0])

    def value(self, expression):
        return evaluate([as_node(expression)], self.point)[0]

    def __getitem__(self, name):
        return self.value(self.model.recorded[name])

    def log_prior(self, name):
        return self.value(next(x for x in self.model.unknowns if x.name == name).log_prior())

    def log_likelihood(self, observations=None):
        return sum(self.value(x.log_likelihood()) for x in observations or self.model.observations)
