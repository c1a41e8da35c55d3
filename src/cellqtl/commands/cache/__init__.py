"""The command `cellqtl cache`."""
