"""`interact` with a state of single cells: eQTLs whose effect changes along pseudotime or an embedding."""
