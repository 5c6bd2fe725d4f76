"""Each cell type's co-expression network."""
