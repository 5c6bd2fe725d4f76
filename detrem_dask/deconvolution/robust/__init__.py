"""Deconvolution under a platform bias that is learned from the cohort."""
