"""An answer about named labels keeps their effects."""

import numpy as np
from numpy.testing import assert_allclose

import posteriori as po


def test_naming_one_member_keeps_the_effects_of_all():
    rows = {"a": [0, 0, 1, 2], "b": [1, 2, 2, 0], "y": [1.0, 3.0, -2.0, 0.5]}
    priors = {"Intercept": 0, "sd": 2, "sigma": 1}
    post = po.fit("y ~ (1 | mm(a, b))", rows, priors=priors, seed=1)
    shares = np.array(
        [[0.5, 0.25, 0.25], [0, 0.5, 0.5], [0.5, 0, 0.5]]
    )  # a row for each label of a
    assert_allclose(post.means(by="a").draws, post["1|mm(a, b)"].draws @ shares.T)
