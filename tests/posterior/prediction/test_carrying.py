"""A new label has one effect, whichever call asks for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po


@pytest.mark.parametrize("groups", ["known", "new"])
def test_rooms_of_one_new_school_share_it(groups):
    rng = np.random.default_rng(1)
    school, room = np.repeat(np.arange(12), 6), np.tile([0, 1, 2], 24)
    rows = {"school": school, "room": room, "y": rng.normal(0, 5, 12)[school]}
    priors = {"sd(1|school)": 5, "sd(1|school:room)": 1, "sigma": 0.5}
    post = po.fit("y ~ (1 | school/room)", rows, priors=priors, seed=1)

    def predicted(school, room):
        return post.predict({"school": school, "room": room}, noise=False, groups=groups).draws

    first, second, elsewhere = predicted([99], [0]), predicted([99], [1]), predicted([98], [0])
    # The sd of 4,000 draws has a relative error of 1.1%.
    assert_allclose((first - second).std(), np.sqrt(2), rtol=0.05)
    assert_allclose((first - elsewhere).std(), np.sqrt(2 * 26), rtol=0.05)
    together = predicted([98, 99, 99], [0, 1, 0])
    assert_allclose(together, np.concatenate([elsewhere, second, first], -1), atol=1e-12)
