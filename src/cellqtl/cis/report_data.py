"""What the report needs from the inputs, summarised during the run. Nothing here describes a single donor."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from cellqtl.cis.batch_mapping import Checkpoint
from cellqtl.cis.plan import GeneBatch
from cellqtl.cis.report_loci import N_TOP_GENES
from cellqtl.latent.diagnostics import correlations
from cellqtl.models.cell_type import CellType, JoinedCellType
from cellqtl.reporting.markup import gene_labels
from cellqtl.settings.limits import LEAST_DONORS
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

_FACTORS_COMPARED = 10
_GENES_FOR_RELEVANCE = 2000
_SMALL_CHANCE = 0.01

Jobs = Sequence[tuple[GeneBatch, Checkpoint]]


def summarise(cell_type: JoinedCellType, genes: pd.DataFrame, study: Study, jobs: Jobs) -> dict[str, Any]:
    """`genes` are the cell type's rows of `genes.tsv`."""
    try:
        # Not by q, so that another correction leaves the choice as it is.
        top = genes[genes["status"] == "tested"].sort_values(["p_gene", "p_nominal", "gene_id"]).head(N_TOP_GENES)
        if top.empty or not isinstance(cell_type, CellType):
            return {}
        effects = cell_type.fixed_effects
        basis = cell_type.covariates
        summaries = [
            _top_gene(gene, cell_type, basis, study, jobs) for gene in top.assign(name=gene_labels).itertuples()
        ]
        # A correlation's phenotypes are residuals already, of which the factors explain nothing.
        adjusted = study.settings.model_traits.is_correlation
        return {"top_genes": summaries} | _factors(cell_type, basis[:, effects.n_known :], adjusted=adjusted)
    except Exception as error:
        logger.warning("%s: the report lacks its top genes and factors (%s).", cell_type.name, error)
        return {}


def _top_gene(gene: Any, cell_type: CellType, basis: np.ndarray, study: Study, jobs: Jobs) -> dict[str, Any]:
    batch, checkpoint = next(job for job in jobs if gene.gene_id in job[0].genes["gene_id"].to_numpy())
    variants = study.genotypes.variants
    there = batch.variants[variants["pos"].to_numpy()[batch.variants] == gene.pos]
    lead = next(row for row in there if variants["variant_id"][row].as_py() == gene.variant_id)
    in_study = pd.Series(study.genotypes.read(np.array([lead]), study.columns_of(study.donors))[0], study.donors)
    values = cell_type.phenotypes[batch.genes["row"].to_numpy()[batch.genes["gene_id"].to_numpy() == gene.gene_id][0]]
    donor = cell_type.design.donor_of_sample
    by_donor = np.bincount(donor, values - basis @ (basis.T @ values)) / np.bincount(donor)
    return {name: getattr(gene, name) for name in ("gene_id", "name", "variant_id", "chrom", "effect_allele")} | {
        "tss": int(gene.tss),
        "lead": [int(gene.pos), round(float(np.nan_to_num(-np.log10(gene.p_nominal))), 2)],
        "locus": json.loads(checkpoint.summary.read_text())["loci"][gene.gene_id],
        "boxes": boxes(by_donor, in_study[cell_type.donors].to_numpy(), in_study.to_numpy()),
    }


def boxes(values: np.ndarray, dosages: np.ndarray, in_study: np.ndarray) -> list[dict[str, Any] | None]:
    """For 0, 1 and 2 copies. A quartile can be one donor's value, so it is given only to a tenth of an SD.

    A group's size, or its being just too small, would tell the genotype of a donor whom another cell type lacks. So
    the dosages `in_study` decide which groups are shown: those that so many donors almost surely fill.
    """
    scaled = (values - values.mean()) / (values.std() or 1)
    found: list[dict[str, Any] | None] = []
    for copies in range(3):
        own, n_in_study = scaled[np.rint(dosages) == copies], int(np.sum(np.rint(in_study) == copies))
        sizes = np.arange(LEAST_DONORS)
        ways = _log_choose(n_in_study, sizes) + _log_choose(len(in_study) - n_in_study, len(dosages) - sizes)
        chance_of_too_few = np.exp(ways - _log_choose(len(in_study), len(dosages))).sum()
        shown = chance_of_too_few < _SMALL_CHANCE and len(own) >= LEAST_DONORS
        found.append({"quartiles": (np.quantile(own, [0.25, 0.5, 0.75]).round(1) + 0.0).tolist()} if shown else None)
    return found


def _log_choose(n: int, k: np.ndarray | int) -> np.ndarray:
    """Minus infinity where k exceeds n. This spares a run the import of scipy.stats."""
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


def _factors(cell_type: CellType, factors: np.ndarray, *, adjusted: bool) -> dict[str, Any]:
    """`factors` are as the model has them: each without the known covariates and the earlier factors."""
    if not factors.shape[1]:
        return {}
    first, samples = cell_type.fixed_effects.factors[:, : min(factors.shape[1], _FACTORS_COMPARED)], cell_type.samples
    follow = {
        f"log {name}": np.abs(correlations(np.log(samples[[f"n_{name}"]].to_numpy(float)), first)[0])
        for name in ("cells", "reads")
        if f"n_{name}" in samples
    }
    among = np.abs(correlations(first, first))
    follow |= {f"factor {number}": row for number, row in enumerate(among, 1) if len(among) > 1}
    summary: dict[str, Any] = {"factor_correlations": {name: r.round(2).tolist() for name, r in follow.items()}}
    if not adjusted:
        some = cell_type.phenotypes[:: -(-len(cell_type.phenotypes) // _GENES_FOR_RELEVANCE)]
        shares = np.square(correlations(some.T, factors)).mean(axis=0)
        summary["factors"] = {"variance_shares": shares.round(4).tolist()}
    return summary
