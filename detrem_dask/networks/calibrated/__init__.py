"""Networks whose edges have a false discovery rate."""
