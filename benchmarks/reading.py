"""CPU time to read every column of a large simulated CSV file, beside pandas.

python benchmarks/reading.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from posteriori.data import read_table


def tables(rows=1_000_000):
    rng = np.random.default_rng(0)

    def words(count):
        return np.char.add("site ", rng.integers(count, size=rows).astype(str))

    yield "5 numbers of 17 digits", pd.DataFrame(rng.normal(size=(rows, 5))).add_prefix("x")
    yield (
        "50 short numbers",
        pd.DataFrame(rng.normal(size=(rows // 10, 50)).round(2)).add_prefix("x"),
    )
    mixed = {
        "y": rng.normal(size=rows).round(4),
        "x": np.where(rng.random(rows) < 0.05, np.nan, rng.normal(size=rows).round(3)),
        "count": rng.poisson(9, rows),
        "soil": words(4),
        "site": words(3000),
        "day": np.datetime64("2020-01-01") + rng.integers(900, size=rows),
    }
    yield "numbers, gaps, labels, dates", pd.DataFrame(mixed)
    logged = {
        "y": np.where(np.isnan(mixed["x"]), "NA", mixed["x"].astype(str)),
        "soil": np.where(rng.random(rows) < 0.01, "NA", mixed["soil"]),
        "visitor": words(300_000),
        "time": np.datetime64("2020-01-01T00:00:00") + rng.integers(10**8, size=rows),
    }
    yield "NA, many labels, times", pd.DataFrame(logged)


def ours(path):
    table = read_table(path)
    return [table.column(name) for name in table.names]


def seconds(read, path):
    start = time.process_time()
    read(path)
    return time.process_time() - start


READERS = {
    "ours": ours,
    "pandas": pd.read_csv,
    "pyarrow": lambda path: pd.read_csv(path, engine="pyarrow"),
}

if __name__ == "__main__":
    print(f"{'seconds':30}{'MB':>5}", *(f"{name:>8}" for name in READERS))
    for title, frame in tables():
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(path := Path(folder, "table.csv"), index=False)
            times = [[seconds(read, path) for read in READERS.values()] for _ in range(3)]
            size = path.stat().st_size / 1e6
        print(f"{title:30}{size:5.0f}", *(f"{best:8.2f}" for best in np.min(times, axis=0)))
