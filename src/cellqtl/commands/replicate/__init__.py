"""The command `cellqtl replicate`."""
