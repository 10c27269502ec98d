"""Fit plus predict on simulated data, beside scikit-learn and celerite2."""

import json
import subprocess
from functools import partial

import numpy as np
from scipy import sparse, stats
from sklearn import gaussian_process, linear_model, naive_bayes
from sklearn.gaussian_process import kernels as theirs
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline

from benchmarks.estimators import series
from benchmarks.neural.timing import best_of, timed
from posteriori.estimators import BayesianLinearRegression, GaussianProcessRegressor, NaiveBayes
from posteriori.kernels import RBF, Matern


def show(title, ours, peer, remark=""):
    times = f"{ours * 1e3:10.4g} ms, peer {peer * 1e3:10.4g} ms"
    print(f"{title:52}{times}, ratio {peer / ours:6.1f}  {remark}", flush=True)


def race(title, work, ours, peer, calls=1):
    """The best of several turns each, taken in alternation."""
    times = [[best_of(partial(work, m), 30, 0.15)[0] for m in (ours, peer)] for _ in range(3)]
    show(title, *np.min(times, axis=0) / calls)


def numbers(rows, size, classes=3):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    return rng.normal(size=(rows, size)) + rng.normal(size=(classes, size))[y] / 3, y


def texts(rows, size, classes, length=100):
    """Word counts that follow Zipf's law."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    words = (size ** rng.random((rows, length))).astype(np.int32) - 1
    words = (words + y[:, None].astype(np.int32)) % size
    owners = np.arange(rows, dtype=np.int32).repeat(length)
    return sparse.csr_matrix((np.ones(words.size, int), (owners, words.ravel())), (rows, size)), y


def lines(rows, size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, size))
    return x, x @ rng.normal(size=size) / size**0.5 + rng.normal(size=rows)


def bayes():
    def work(x, y, model):
        return model.fit(x, y).predict_proba(x)

    for shape in [(150, 4, 3), (10_000, 50, 10), (500_000, 20, 3)]:
        job = partial(work, *numbers(*shape))
        race(f"naive Bayes, dense {shape}", job, NaiveBayes(), naive_bayes.GaussianNB())
    for shape in [(200, 2000, 2), (100_000, 50_000, 2), (20_000, 50_000, 20)]:
        job = partial(work, *texts(*shape))
        for title, ours in [("", NaiveBayes()), (", plug-in", NaiveBayes(plug_in=True))]:
            race(f"naive Bayes, sparse {shape}{title}", job, ours, naive_bayes.MultinomialNB())


def regression():
    def work(x, y, std, model):
        return model.fit(x, y).predict(x, return_std=std)

    for shape in [(100, 10), (10_000, 50), (100_000, 100), (1000, 1000), (200, 2000)]:
        for std in (False, True):
            job, title = (
                partial(work, *lines(*shape), std),
                f"regression {shape}{', with sd' * std}",
            )
            race(title, job, BayesianLinearRegression(), linear_model.BayesianRidge())


def rows(count=512):
    """Scikit-learn's only regression with `partial_fit` is by gradient descent."""
    x, y = numbers(count, 10)
    labels = (np.digitize(x, [-1, 0, 1]), y)
    contests = [
        ("dense Bayes", numbers(count, 10), NaiveBayes(), [naive_bayes.GaussianNB()] * 2),
        ("sparse Bayes", texts(count, 20_000, 2), NaiveBayes(), [naive_bayes.MultinomialNB()] * 2),
        (
            "flag Bayes",
            texts(count, 20_000, 2),
            NaiveBayes("binary"),
            [naive_bayes.BernoulliNB()] * 2,
        ),
        ("label Bayes", labels, NaiveBayes("categorical"), [naive_bayes.CategoricalNB()] * 2),
        (
            "regression",
            lines(count, 10),
            BayesianLinearRegression(),
            [linear_model.SGDRegressor(), linear_model.BayesianRidge()],
        ),
    ]
    for title, (x, y), ours, (learner, predictor) in contests:
        singles = [(x[k : k + 1], y[k : k + 1]) for k in range(count)]
        for model in (ours, learner, predictor):
            model.fit(x, y)

        def learn(model, singles=singles):
            for row, target in singles:
                model.partial_fit(row, target)
            model.predict(row)  # so that no row is left waiting

        def predict(model, singles=singles):
            for row, _ in singles:
                model.predict(row)

        def both(model, singles=singles):
            for row, target in singles:
                model.predict(row)
                model.partial_fit(row, target)

        race(f"one row, {title}: partial_fit", learn, ours, learner, count)
        race(f"one row, {title}: predict", predict, ours, predictor, count)
        race(f"one row, {title}: the two in turn", both, ours, learner, count)
    x, y = surface(200, 3)
    ours = GaussianProcessRegressor(RBF(1, 1), 0.1).fit(x, y)
    peer = gaussian_process.GaussianProcessRegressor(alpha=0.01, optimizer=None).fit(x, y)
    race(
        "one row, Gaussian process: predict",
        lambda m: [m.predict(r) for r in x[:, None]],
        ours,
        peer,
        200,
    )


def surface(rows, size):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (rows, size))
    return x, np.sin(2 * x[:, 0]) * np.cos(x[:, 1]) + x[:, -1] / 3 + rng.normal(0, 0.1, rows)


def exact():
    for count in (100, 2000):
        x, y = surface(count, 3)
        kernel = theirs.ConstantKernel() * theirs.RBF() + theirs.WhiteKernel()
        peer = gaussian_process.GaussianProcessRegressor(kernel, normalize_y=True)
        ours = GaussianProcessRegressor(solver="exact")

        def work(model, x=x, y=y):
            return model.fit(x, y).predict(x[:500] + 0.01, return_std=True)

        times = [best_of(partial(work, model), 3, 3)[0] for model in (ours, peer)]
        gain = ours.log_evidence_ - peer.log_marginal_likelihood_value_ + count * np.log(y.std())
        show(f"exact Gaussian process, {count} rows", *times, f"log evidence {gain:+.4f}")


def matern():
    command = [".venv-celerite/bin/python", "-m", "benchmarks.estimators.series"]
    peer = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    t, y, new = series.simulate()
    models = {
        "given": GaussianProcessRegressor(
            Matern(series.LENGTH, series.SD), series.NOISE_SD, mean=0
        ),
        "learnt": GaussianProcessRegressor(Matern(), mean=0),
    }
    for name, model in models.items():
        seconds, mean = best_of(lambda m=model: m.fit(t[:, None], y).predict(new[:, None]), 5, 2)
        others, value, their_mean = peer[name]
        gap = np.abs(mean[::1000] - their_mean).max()
        remark = f"log evidence {model.log_evidence_ - value:+.4f}, means within {gap:.1g}"
        show(f"Matérn 3/2, 1,000,000 rows, hyperparameters {name}", seconds, others, remark)


def large():
    for count in (10_000, 100_000):
        x, y = surface(count, 2)
        model = GaussianProcessRegressor()
        seconds, _ = timed(lambda m=model, x=x, y=y: m.fit(x, y).predict(x, return_std=True))
        print(f"RBF in 2 inputs, {count:,} rows: {seconds:.2f} s by {model.solver_}", flush=True)
    for size in (3, 6):
        x, y = surface(55_000, size)
        y += np.sin(x[:, 3:5].prod(1) / 2) if size > 3 else 0
        peer = make_pipeline(
            Nystroem(n_components=500, random_state=0), linear_model.BayesianRidge()
        )
        times, scores = [], []
        for model in (GaussianProcessRegressor(), peer):

            def work(model=model, x=x, y=y):
                return model.fit(x[5000:], y[5000:]).predict(x[:5000], return_std=True)

            seconds, predictive = timed(work)
            normal = stats.norm(*predictive)
            cover = np.mean(np.abs(normal.cdf(y[:5000]) - 0.5) < 0.45)
            times.append(seconds)
            scores.append(f"log loss {-normal.logpdf(y[:5000]).mean():.3f}, cover {cover:.1%}")
        show(f"RBF in {size} inputs, 50,000 rows", *times, "; peer ".join(scores))
