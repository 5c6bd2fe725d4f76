"""Matrices in the formats of AnnData, Cell Ranger, xarray and R."""
