"""The command `cellqtl sweep`."""
