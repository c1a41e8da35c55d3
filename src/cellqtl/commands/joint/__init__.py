"""The command `cellqtl joint`."""
