"""Each sample's cell-type proportions."""
