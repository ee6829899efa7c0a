"""Runs each attempt as one Dask task, on workers that share no files with the driver."""
