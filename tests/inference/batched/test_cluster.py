"""Fits on a local Dask cluster against those in one process."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.errors import DataError
from posteriori.inference.cluster import each_result
from tests.monte_carlo import assert_same_posterior

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")

FORMULA = "y ~ scale(x) + f + (1|g)"


def fit(model, data, batch_rows=None, client=None, **options):
    return po.fit(model, data, seed=1, batch_rows=batch_rows, client=client, **options)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, g = np.sort(rng.normal(size=3000)), np.sort(rng.integers(30, size=3000))
    y = x + rng.normal(size=30)[g] + rng.normal(size=3000)
    hit = rng.random(3000) < 1 / (1 + np.exp(-x))
    x[[17, 2500]] = np.nan
    return pd.DataFrame({"x": x, "y": y, "g": g, "hit": hit, "f": np.where(g < 20, "old", "new")})


def figures(post):
    return post.summary()[["mean", "sd"]]


def test_a_dask_frame_gives_the_fit_in_memory(frame, client):
    whole, parts = fit(FORMULA, frame), dd.from_pandas(frame, npartitions=7)
    ours = fit(FORMULA, parts, client=client)
    assert repr(ours.priors) == repr(whole.priors) and ours.rows == whole.rows == 2998
    assert set(ours.model.notes) == set(whole.model.notes)
    assert_same_posterior(ours, whole)
    assert_allclose(figures(fit(FORMULA, parts)), figures(ours), rtol=1e-9)


def test_empty_partitions_and_categories(frame):
    frame = frame.assign(f=pd.Categorical(frame["f"], ["old", "unused", "new"]))
    parts = dd.from_pandas(frame, npartitions=7)
    ours, whole = fit("y ~ f", parts[parts.g > 9]), fit("y ~ f", frame[frame.g > 9])
    assert list(ours) == list(whole) and ours.rows == whole.rows
    assert_same_posterior(ours, whole)


def test_workers_read_a_parquet_file_and_make_passes(frame, client, tmp_path):
    frame.to_parquet(path := tmp_path / "rows.parquet", row_group_size=1000)
    ours, here = (fit("hit ~ x", path, 1000, each, family="bernoulli") for each in (client, None))
    assert "on Dask" in ours.explain() and ours.method == "surrogate"
    assert_allclose(figures(ours), figures(here), rtol=1e-6)


def test_an_error_names_the_row_of_the_whole_frame(frame, client):
    broken = frame.assign(y=frame["y"].where(frame.index != 2345, np.inf))
    for formula in ("y ~ x", "x ~ scale(y)"):
        with pytest.raises(DataError, match=r"'y' is inf in row 2345 "):
            fit(formula, dd.from_pandas(broken, npartitions=7), client=client)


def test_chains_run_on_the_workers(frame, client):
    def model(m, y):
        m.centre, m.scale = po.Normal(0, 5), po.HalfNormal(5)
        m.observe(y, po.StudentT(4, m.centre, m.scale))

    ours = fit(model, frame[:200], client=client, method="nuts")
    assert ours.solution.plan.runs_on_cluster and ours["centre"].draws.shape[0] == 4
    assert len({chain[0] for chain in ours["centre"].draws}) == 4
    assert_same_posterior(ours, fit(model, frame[:200]))
    assert fit("y ~ x", frame, client=client, priors={"sigma": 1}).method == "exact"


def test_a_repair_of_the_model_is_explained_though_workers_ran_the_chains(client):
    x = np.linspace(0, 10, 200)
    rows = {"x": x, "y": np.random.default_rng(1).poisson(np.exp(2 + np.sin(4 * x)))}
    post = fit("y ~ s(x)", rows, client=client, family="poisson", chains=2)
    assert post.solution.plan.runs_on_cluster and post.solution.plan.repairs
    assert all(repair.reason in post.explain() for repair in post.solution.plan.repairs)


def test_jobs_keep_their_order_and_run_elsewhere(client):
    found = list(each_result(lambda item: (item, os.getpid()), [(len, "ab"), *range(9)], client))
    assert [item for item, _ in found] == [(len, "ab"), *range(9)]
    assert os.getpid() not in {pid for _, pid in found}


def test_a_worker_killed_part_way_changes_nothing(frame, client, tmp_path):
    workers = set(client.run(os.getpid).values())

    def fatal(part):
        """Its worker dies on the second visit to one partition, which is in the second pass."""
        if 1500 in part.index:
            visits = len(list(tmp_path.iterdir()))
            (tmp_path / str(visits)).touch()
            if visits == 1 and os.getpid() in workers:
                os.kill(os.getpid(), signal.SIGKILL)
        return part

    parts = dd.from_pandas(frame, npartitions=7)
    ours = fit(FORMULA, parts.map_partitions(fatal, meta=parts._meta), client=client)
    assert len(workers & set(client.run(os.getpid).values())) == 1
    assert_allclose(figures(ours), figures(fit(FORMULA, parts)), rtol=1e-9)


def test_the_command_sends_segments_and_batches_to_a_cluster(frame, client, tmp_path):
    def printed(*words):
        command = [sys.executable, "-m", "posteriori", "fit", path, "y ~ x", "--seed=1"]
        return subprocess.run([*command, *words], capture_output=True, check=True, text=True).stdout

    frame.to_parquet(path := tmp_path / "rows.parquet", row_group_size=1000)
    cluster = f"--cluster={client.scheduler.address}"
    segments = printed("--by=f", cluster)
    assert segments == printed("--by=f") and "== f = old ==" in segments
    assert "3 batches on Dask" in printed("--batch-rows=1000", "--explain", cluster)


def test_calibration_runs_give_the_same_on_workers(frame, client):
    from posteriori import sbc

    options = {"simulations": 50, "seed": 1, "priors": {"sigma": 1}}
    ours, here = (sbc("y ~ x", frame[:15], client=each, **options) for each in (client, None))
    assert ours.ok and repr(ours) == repr(here)
