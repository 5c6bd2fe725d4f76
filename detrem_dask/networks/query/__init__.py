"""Edges and matrices of a finished network."""
