"""Networks from measured or estimated profiles of each type."""
