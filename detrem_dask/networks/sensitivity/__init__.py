"""How edges hold up under perturbed proportions."""
