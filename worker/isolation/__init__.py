"""Runs jobs outside the worker's own process: in warm processes here, or on a Dask cluster."""
