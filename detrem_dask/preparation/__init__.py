"""A cohort matched with its proportions and its sample sheet, normalised and filtered."""
