"""The linear model's cis scan by pymatrixeqtl, which runs in an environment of its own.

Arguments: a .bed file, phenotypes, covariates, the window, and where each gene's least p-value goes. MatrixEQTL's own
genotype format is text, which is slow to read, so the .bed is decoded here.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymatrixeqtl

bed, phenotype_file, covariate_file, window, out = Path(sys.argv[1]), *sys.argv[2:]
variants = pd.read_csv(bed.with_suffix(".bim"), sep="\t", header=None, usecols=[0, 1, 3], dtype={0: str})[[1, 0, 3]]
donors = pd.read_csv(bed.with_suffix(".fam"), sep=r"\s+", header=None)[1]
# A byte of a .bed file holds four calls of two bits each.
four_calls = np.array([2, np.nan, 1, 0])[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
calls = four_calls[np.fromfile(bed, np.uint8, offset=3)].reshape(len(variants), -1)[:, : len(donors)]
phenotypes = pd.read_csv(phenotype_file, sep="\t", dtype={"#chr": str})
covariates = pd.read_csv(covariate_file, sep="\t", index_col=0)

genotypes = pymatrixeqtl.SlicedData(calls, variants[1], donors)
del calls
genotypes.reslice_combined(1000)

result = pymatrixeqtl.Matrix_eQTL_main(
    snps=genotypes,
    gene=pymatrixeqtl.SlicedData(phenotypes[donors].to_numpy(), phenotypes["gene_id"], donors),
    cvrt=pymatrixeqtl.SlicedData(covariates[donors].to_numpy(), covariates.index, donors),
    pvOutputThreshold=0,
    pvOutputThreshold_cis=1e-5,
    snpspos=variants,
    genepos=phenotypes[["gene_id", "#chr", "end", "end"]].set_axis(["gene", "chr", "left", "right"], axis=1),
    cisDist=int(window),
    min_pv_by_genesnp=True,
)
result.cis_min_pv_gene.rename("p_nominal").to_csv(out, sep="\t", index_label="gene_id")
print(f"{result.cis_ntests} pairs")
