"""Modules as factors of expression: learned from the cohort, and placed in cell types."""
