"""Carries out attempts on Dask workers that share no files with the driver."""
