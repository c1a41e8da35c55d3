"""The command `cellqtl pseudobulk`."""
