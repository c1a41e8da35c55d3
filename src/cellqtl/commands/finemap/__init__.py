"""The command `cellqtl finemap`."""
