"""CSNet, and the thresholded correlation of the bulk."""
