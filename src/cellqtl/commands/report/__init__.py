"""The command `cellqtl report`."""
