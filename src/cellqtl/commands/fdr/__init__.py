"""The command `cellqtl fdr`."""
