"""scanpy's side of summing.py: read an h5ad file, sum the cells of each cell type and donor, and save the sums."""

import sys

import scanpy as sc

cells, out = sys.argv[1:]
sc.get.aggregate(sc.read_h5ad(cells), by=["cell_type", "donor"], func="sum").write_h5ad(out)
