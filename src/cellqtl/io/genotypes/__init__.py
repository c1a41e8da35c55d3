"""Genotypes of any format behind one interface, which is `dataset.open_genotypes`."""
