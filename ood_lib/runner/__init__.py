"""Params, grids, papermill, sweeps and Dask. It knows no science."""
