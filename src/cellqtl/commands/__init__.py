"""A folder for each command of `cellqtl.registry`."""
