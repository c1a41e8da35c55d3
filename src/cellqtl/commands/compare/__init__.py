"""The command `cellqtl compare`."""
