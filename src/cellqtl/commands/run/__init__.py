"""The command `cellqtl run`."""
