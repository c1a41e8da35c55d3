"""The command `cellqtl check`."""
