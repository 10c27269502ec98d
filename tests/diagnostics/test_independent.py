import numpy as np
import pytest

import posteriori as po
from posteriori.diagnostics import diagnose


def test_independent_draws_get_the_figures_that_would_be_estimated():
    def model(m, y):
        m.loc = po.StudentT(3, 0, 1)
        m.fixed = 0 * m.loc + 0.1
        m.observe(y, po.StudentT(4, m.loc, 1))

    post = po.fit(model, {"y": [0.3, 1.2, 2.0]}, seed=1)
    summary, estimated = post.summary(), diagnose(post["loc"].draws)
    assert post.method == "grid"
    assert summary.loc["loc", ["rhat", "ess_bulk", "ess_tail"]].tolist() == [1, 4000, 4000]
    # An ESS estimated from 4,000 independent draws has an sd of about 5%.
    assert estimated.ess_bulk == pytest.approx(4000, rel=0.2)
    assert summary.loc["loc", "mcse_mean"] == pytest.approx(estimated.mcse_mean, rel=0.1)
    assert np.isnan(summary.loc["fixed", "rhat"])
