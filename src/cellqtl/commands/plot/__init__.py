"""The command `cellqtl plot`."""
