"""Analyses the cell types of a run together, from the donors' scores that mapping leaves."""
