"""The command `cellqtl ase`."""
