"""The command `cellqtl merge`."""
