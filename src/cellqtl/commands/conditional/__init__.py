"""The command `cellqtl conditional`."""
