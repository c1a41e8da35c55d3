"""The command `cellqtl map`."""
