"""Matrices of counts, read and stored a block of cells at a time."""
