"""Differences between two groups' networks."""
