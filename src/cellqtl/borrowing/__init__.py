"""One gene in several cell types: whether it has an eQTL, in which of them, and how large."""
