"""What the donors' genotypes show: variant filters, kinship, ancestry, sex and sample identity."""
