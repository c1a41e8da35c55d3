"""The command `cellqtl export`."""
