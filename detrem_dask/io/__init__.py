"""Users' files and objects, read into labelled arrays."""
