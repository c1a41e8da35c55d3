"""The command `cellqtl factors`."""
