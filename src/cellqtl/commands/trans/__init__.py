"""The command `cellqtl trans`."""
