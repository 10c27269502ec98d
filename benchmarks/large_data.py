"""`y ~ x + (1|g)` on a large simulated Parquet file, beside one plain read of it.

    python benchmarks/large_data.py [rows] [--dask] [--logistic]

Each figure comes from a fresh process, with imports left out: every process first fits a few rows.
The fit in one process runs on one thread, and on all. `--dask` repeats it on two workers of one
thread each, and again while killing one of them. `--logistic` fits a model without sufficient
statistics, which takes more passes. The file is deleted afterwards.
"""

import os
import resource
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

FORMULA, GROUPS = "y ~ x + (1|g)", 1000
FEW_ROWS = 20_000
NAMES = ("Intercept", "x", "sigma", "sd(1|g)")
FAMILY = "gaussian"
if "--logistic" in sys.argv:
    FORMULA, FAMILY, NAMES = "I(y > 3) ~ x", "bernoulli", ("Intercept", "x")


def write(path, rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    effects = 0.7 * rng.normal(size=GROUPS)
    schema = pa.schema({"y": pa.float64(), "x": pa.float64(), "g": pa.int64()})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, 1_000_000):
            count = min(1_000_000, rows - start)
            x, g = rng.normal(size=count), rng.integers(GROUPS, size=count)
            y = 3 + 0.5 * x + effects[g] + 2 * rng.normal(size=count)
            writer.write_table(pa.table({"y": y, "x": x, "g": g}))


def measured(work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return time.process_time() - cpu, time.perf_counter() - wall, peak, result


def read_by_duckdb(path):
    import duckdb

    query = "FROM read_parquet(?)"
    return measured(lambda: len(duckdb.connect().execute(query, [str(path)]).fetchnumpy()))


def read_by_arrow(path):
    import pyarrow.parquet as pq

    return measured(lambda: len(pq.read_table(path)))


def means(data, **options):
    import posteriori as po

    post = po.fit(FORMULA, data, family=FAMILY, seed=1, **options)
    return np.array([[post[name].mean, post[name].sd] for name in NAMES])


def make_imports(few_rows):
    """By a fit in batches, whose rows are enough to take the course of the large one."""
    means(few_rows, batch_rows=FEW_ROWS)


def fit_on_one_thread(path):
    return fit(path, threads=1)


def fit(path, threads=None):
    make_imports(path.with_stem("few"))
    return measured(lambda: means(path, batch_rows=1_000_000, threads=threads))


def on_each_worker(client, function, *args):
    workers = client.nthreads()
    return [client.submit(function, *args, workers=[name], pure=False) for name in workers]


def fit_on_dask(path):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        few = path.with_stem("few")
        imports = measured(lambda: client.gather(on_each_worker(client, make_imports, few)))
        means(dd.read_parquet(few), client=client)
        print(f"{'workers import':17} {imports[1]:6.2f} s wall")
        frame = dd.read_parquet(path, split_row_groups=True)
        before = sum(client.run(time.process_time).values())
        whole = measured(lambda: means(frame, client=client))
        on_workers = sum(client.run(time.process_time).values()) - before
        print(f"{'both workers':17} {on_workers:6.2f} s CPU, and the client {whole[0]:.2f}")
        victim = min(client.run(os.getpid).values())
        killer = threading.Timer(whole[1] / 3, os.kill, (victim, signal.SIGKILL))
        killer.start()
        hurt = measured(lambda: means(frame, client=client))
        killer.cancel()
        assert victim not in client.run(os.getpid).values(), "the fit ended before the kill"
    return whole, hurt


def apart(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main(rows):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        apart(write, path, rows)
        apart(write, path.with_stem("few"), FEW_ROWS)
        print(f"{rows:,} rows, {GROUPS} groups, {path.stat().st_size / 1e6:.0f} MB")
        jobs = read_by_duckdb, read_by_arrow, fit_on_one_thread, fit
        runs = {job.__name__: apart(job, path) for job in jobs}
        for name, (cpu, wall, peak, _) in runs.items():
            ratio = runs["fit"][0] / cpu
            print(
                f"{name:17} {cpu:6.2f} s CPU {wall:6.2f} s wall {peak:6.0f} MB  fit: {ratio:.1f}x"
            )
        ours = runs["fit"][3]
        print(
            *(f"{k} = {m:.5f} ± {sd:.5f}" for k, (m, sd) in zip(NAMES, ours, strict=True)), sep="\n"
        )
        if "--dask" in sys.argv:
            for name, run in zip(
                ("two workers", "one killed"), apart(fit_on_dask, path), strict=True
            ):
                gap = np.abs((run[3] - ours) / ours[:, 1:]).max()
                print(f"{name:17} {run[1]:6.2f} s wall; answers differ by {gap:.1g} sd at most")


if __name__ == "__main__":
    main(int(next((word for word in sys.argv[1:] if word.isdigit()), 50_000_000)))
