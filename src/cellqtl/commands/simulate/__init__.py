"""The command `cellqtl simulate`."""
