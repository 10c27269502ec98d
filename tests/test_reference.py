import pytest

from benchmarks.posteriors import ours
from benchmarks.posteriors.reference import MODELS, load_data, mismatches


@pytest.mark.parametrize("name", MODELS)
def test_the_posterior_matches_its_reference(reference, name):
    draws = ours.fit(name, load_data(reference, name), seed=1)
    assert mismatches(reference, name, draws) == []
    assert draws["divergences"] <= 4
