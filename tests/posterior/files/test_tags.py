"""The words in saved files are pinned: a change here needs a new format and a migration."""

import numpy as np
import pytest

import posteriori as po
from posteriori import conjugate, distributions, storage
from posteriori.conjugate.files import FAMILIES
from posteriori.posterior.files import packing, tags

BLOCKS = "proportions,rates,scales,shares,enumeration,regression,regression per label"
DISTRIBUTIONS = """Bernoulli Beta BetaBinomial Binomial Categorical Cauchy Censored Dirichlet
DirichletMultinomial Exponential Flat Gamma HalfCauchy HalfFlat HalfNormal HalfStudentT InverseGamma
InverseWishart LKJ Laplace Listed LogFlat LogNormal Logistic Lomax Mixture Multinomial
MultivariateNormal MultivariateStudentT NegativeBinomial Normal Ordered OrderedLogistic Poisson
Powered StudentT Truncated Uniform Weibull ZeroInflated"""
BELIEFS = """BetaBinomial DirichletCategorical GammaExponential GammaPoisson Hypotheses
KnownNoiseRegression NormalInverseGamma NormalInverseWishart NormalMean NormalVariance
UnknownNoiseRegression"""


def test_released_tags_stay():
    assert {*BLOCKS.split(","), "mean and covariance"} <= tags.BLOCKS.keys()
    assert set(DISTRIBUTIONS.split()) <= tags.DISTRIBUTIONS.keys()
    assert set(BELIEFS.split()) <= {family.tag for family in FAMILIES}


def test_every_public_family_can_be_saved():
    def families(package, base):
        public = [getattr(package, name) for name in package.__all__]
        return {x for x in public if isinstance(x, type) and issubclass(x, base)} - {base}

    # A prior with a graph is saved as its text, and built again with the model.
    assert families(distributions, po.Distribution) - {po.ICAR} <= tags.DISTRIBUTION_TAGS.keys()
    assert families(conjugate, conjugate.Belief) <= set(FAMILIES)


@pytest.mark.parametrize(
    ("tag", "arguments", "keys"),
    [
        ("Listed", (np.arange(2.0), np.full(2, 0.5)), ["values", "p"]),
        ("Powered", (po.Gamma(2, rate=1), 0, 1, -1), ["base", "shift", "factor", "power"]),
    ],
)
def test_internal_families_keep_their_saved_parameters(tag, arguments, keys):
    packed = packing.pack(tags.DISTRIBUTIONS[tag](*arguments), {})
    saved_tag, parameters = packed["distribution"]["list"]
    assert (saved_tag, list(parameters["mapping"])) == (tag, keys)


def test_the_saved_fields_stay(tmp_path):
    data = {"x": [0, 1, 2.0], "y": [1, 3, 4.0]}
    po.fit("y ~ x", data, priors={"sigma": 1}).save(tmp_path / "fit")
    saved = storage.load(tmp_path / "fit")
    parts = {
        key: packing.unpack(saved.metadata[key], saved.arrays) for key in ("settings", "exact")
    }
    settings = "method seed chains draws threads progress step covariance"
    solution = "method shape steps problems statistics independent log_evidence effective copies"
    assert set(settings.split()) <= parts["settings"].keys()
    assert set(solution.split()) <= saved.metadata["solution"]["mapping"].keys()
    (block,) = parts["exact"]["blocks"]
    assert list(block) == ["kind", "unknowns", "power", "state", "constant", "title"]
    assert block["kind"] == "regression"
    assert {"data.count", "data.log_base", "data.triangle"} <= block["state"].keys()
