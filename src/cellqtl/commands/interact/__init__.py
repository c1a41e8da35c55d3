"""The command `cellqtl interact`."""
