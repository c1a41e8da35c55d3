"""Both tools' answers in the same form, and how far they agree.

Gene tables have gene_id, variant_id (the lead) and p_gene. Pair tables have gene_id, variant_id, effect_allele, beta
and p_nominal.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from benchmarks.shared.jobs import Job

FDR = 0.05
GENE_COLUMNS = ["gene_id", "variant_id", "p_gene"]
PAIR_COLUMNS = ["gene_id", "variant_id", "effect_allele", "beta", "p_nominal"]
FROM_TENSORQTL = {"phenotype_id": "gene_id", "pval_beta": "p_gene", "slope": "beta", "pval_nominal": "p_nominal"}


def cellqtl_genes(out: Path) -> pd.DataFrame:
    genes = pd.read_csv(out / "genes.tsv", sep="\t")
    return genes.loc[genes["status"] == "tested", GENE_COLUMNS]


def cellqtl_pairs(out: Path) -> pd.DataFrame:
    pairs = pd.read_parquet(out / "pairs", columns=PAIR_COLUMNS)
    return pairs.astype({"gene_id": str, "variant_id": str, "effect_allele": str})


def tensorqtl_genes(out: Path) -> pd.DataFrame:
    (table,) = out.glob("*.cis_qtl.txt.gz")
    return pd.read_csv(table, sep="\t").rename(columns=FROM_TENSORQTL)[GENE_COLUMNS]


def tensorqtl_pairs(out: Path, job: Job) -> pd.DataFrame:
    """tensorQTL names no alleles. In PLINK 1 genotypes, which the job must have, it counts the .bim's fifth column."""
    pairs = pd.concat(map(pd.read_parquet, sorted(out.glob("*.cis_qtl_pairs.*.parquet"))), ignore_index=True)
    counted = pd.read_csv(job.genotypes.with_suffix(".bim"), sep="\t", header=None, index_col=1)[4]
    return pairs.rename(columns=FROM_TENSORQTL).assign(effect_allele=pairs["variant_id"].map(counted))[PAIR_COLUMNS]


def jaxqtl_genes(out: Path) -> pd.DataFrame:
    (table,) = out.glob("*.cis.*.parquet.gz")
    return pd.read_parquet(table, columns=["phenotype_id", "snp", "pvalue_adj"]).set_axis(GENE_COLUMNS, axis=1)


def bh_egenes(genes: pd.DataFrame) -> set[str]:
    return set(genes["gene_id"][false_discovery_control(genes["p_gene"]) <= FDR])


@dataclass(frozen=True)
class PairAgreement:
    """The differences are the largest among the common pairs, and NaN if a tool left a value out."""

    common: int
    only_cellqtl: int
    only_tensorqtl: int
    slope_difference: float
    log10_p_difference: float


@dataclass(frozen=True)
class GeneAgreement:
    """eGenes are by Benjamini-Hochberg, each tool's among all the genes that it tested."""

    common: int
    log_p_correlation: float
    shared_egenes: int
    only_cellqtl_egenes: int
    only_tensorqtl_egenes: int


def compare_pairs(cellqtl: pd.DataFrame, tensorqtl: pd.DataFrame) -> PairAgreement:
    both = cellqtl.merge(tensorqtl, on=["gene_id", "variant_id"], suffixes=("", "_tensorqtl"), validate="1:1")
    sign = np.where(both["effect_allele"] == both["effect_allele_tensorqtl"], 1, -1)
    return PairAgreement(
        common=len(both),
        only_cellqtl=len(cellqtl) - len(both),
        only_tensorqtl=len(tensorqtl) - len(both),
        slope_difference=float((both["beta"] - sign * both["beta_tensorqtl"]).abs().max(skipna=False)),
        log10_p_difference=float(np.log10(both["p_nominal"] / both["p_nominal_tensorqtl"]).abs().max(skipna=False)),
    )


def compare_genes(cellqtl: pd.DataFrame, tensorqtl: pd.DataFrame) -> GeneAgreement:
    both = cellqtl.merge(tensorqtl, on="gene_id", suffixes=("", "_tensorqtl"), validate="1:1")
    ours, theirs = bh_egenes(cellqtl), bh_egenes(tensorqtl)
    return GeneAgreement(
        common=len(both),
        log_p_correlation=float(np.corrcoef(np.log(both["p_gene"]), np.log(both["p_gene_tensorqtl"]))[0, 1]),
        shared_egenes=len(ours & theirs),
        only_cellqtl_egenes=len(ours - theirs),
        only_tensorqtl_egenes=len(theirs - ours),
    )
