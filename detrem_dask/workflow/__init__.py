"""Commands that span the features: `run`, `demo` and `status`."""
