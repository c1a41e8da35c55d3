"""The command `cellqtl demo`."""
