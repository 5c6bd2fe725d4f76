"""Kernels that several features use: NumPy in, NumPy out."""
