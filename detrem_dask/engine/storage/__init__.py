"""Zarr stores, their completion records and the output folder."""
