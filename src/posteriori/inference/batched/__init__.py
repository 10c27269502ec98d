"""Fits beyond one machine's memory: data in batches, here or on Dask, and chains on a cluster."""
