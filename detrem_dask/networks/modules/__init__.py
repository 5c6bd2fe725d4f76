"""Groups of co-expressed genes, and their hubs."""
