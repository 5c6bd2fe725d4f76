"""The CIBERSORT procedure."""
