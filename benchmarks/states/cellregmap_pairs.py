"""Writes CellRegMap's seconds for the first pair of a `cells.tsv`. It runs in that tool's own environment."""

import sys
import time
from pathlib import Path

import numpy as np
from cellregmap import run_interaction
from scipy import stats

cells = np.genfromtxt(sys.argv[1], names=True, dtype=None, encoding="utf-8", delimiter="\t")
gene = next(name for name in cells.dtype.names if name.startswith("y_"))[2:]
expression = stats.norm.ppf(stats.rankdata(cells[f"y_{gene}"] / cells["depth"]) / (len(cells) + 1))
donors = (cells["donor"][:, None] == np.unique(cells["donor"])).astype(float)
state, genotypes = cells["state"][:, None], cells[f"g_{gene}"][:, None].astype(float)

start = time.perf_counter()
run_interaction(y=expression, W=np.ones((len(cells), 1)), E=state, G=genotypes, hK=donors)
Path(sys.argv[2]).write_text(str(time.perf_counter() - start))
