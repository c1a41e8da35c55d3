"""A cell type's model of expression, for each value of `--model`."""
