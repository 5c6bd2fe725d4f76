"""Typed views of cohorts, references, proportions and networks, wherever they are held."""
