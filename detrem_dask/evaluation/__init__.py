"""Scores of estimated proportions and networks against a truth."""
