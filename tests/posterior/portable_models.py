"""Models at the top level of a module, where `pickle` can find them from another process."""

from dataclasses import replace

import numpy as np

import posteriori as po
from posteriori.inference.problems import Kind, failed
from posteriori.posterior.posterior import checked


class Laplace(po.Distribution):
    support = po.REAL

    def log_density(self, y):
        return -np.abs(y - self.centre) - np.log(2)


def arms(m, arm, k, n):
    m.p = po.Beta(1, 1).per(arm)
    m.observe(k, po.Binomial(n, m.p[arm]))


def line(m, x, y):
    m.a = po.Normal(0, 5)
    m.b = po.Normal(0, 5)
    m.observe(y, po.Normal(m.a + m.b * (x - x.mean()), 1))


def robust(m, y):
    m.a = po.Normal(0, 5)
    m.observe(y, Laplace(centre=m.a))


def long_chain(m):
    m.a = po.Normal(0, 1)
    value = m.a
    for _ in range(2000):
        value = np.tanh(value) + m.a
    m.end = value


def bell(a):
    return -0.5 * a**2


def fail(post):
    """Raise as a fit does that failed its checks."""
    checked(
        replace(
            post.fit,
            solution=replace(
                post.solution, problems=failed(Kind.NOT_CONVERGED, "It is stuck.").problems
            ),
        )
    )
