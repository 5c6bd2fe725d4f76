"""One reader for every table, and the roles of its columns."""
