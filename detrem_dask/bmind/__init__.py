"""Each sample's expression in each cell type."""
