"""The command `cellqtl effects`."""
