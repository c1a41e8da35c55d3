"""The command `cellqtl coloc`."""
