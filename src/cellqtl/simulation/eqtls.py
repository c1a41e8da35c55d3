"""Which genes have an eQTL, at which variant, how strong and in which cell types."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellqtl.simulation.design import type_names
from cellqtl.simulation.genome import Chromosome
from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import Study

logger = logging.getLogger(__name__)

MEDIAN_DISTANCE = 25_000
DISTANCE_SD = 1.5  # of the logarithm, which puts about a sixth beyond 100 kb
MIN_MAF = 0.1
MAX_MISSING_SHARE = 0.02
VARIANTS_AT_A_TIME = 32


@dataclass(frozen=True)
class Eqtls:
    """The planted eQTLs, in the order of their genes."""

    genes: np.ndarray  # each eQTL's row among the genes
    calls: np.ndarray  # eQTLs x donors
    effects: np.ndarray  # cell types x eQTLs: half the natural-log ratio of the two homozygotes
    truth: pd.DataFrame  # cell_type, gene_id, variant_id, effect_allele, effect


class _Causal(NamedTuple):
    variant_id: str
    effect_allele: str
    calls: np.ndarray


def may_have_eqtl(means: np.ndarray) -> np.ndarray:
    """Whether each gene is expressed, but is not so abundant that its eQTL would change the cells' totals.

    Such an eQTL would show in every other gene once the counts are normalised.
    """
    return (means > 0) & (means <= max(0.02, 5 / len(means)) * means.sum())


def plant_eqtls(study: Study, genes: pd.DataFrame, eligible: np.ndarray, chromosomes: Iterable[Chromosome]) -> Eqtls:
    """Choose one causal variant, and its effect, for `egene_share` of the genes.

    Only `eligible` genes are drawn. One without a common variant in reach is replaced by another on its chromosome or
    on a later one.
    """
    rng = stream(study.seed, "eqtls")
    n_wanted, n_types = round(study.egene_share * len(genes)), len(study.cell_types)
    shuffled = genes.reset_index(drop=True).iloc[rng.permutation(np.flatnonzero(eligible))]
    n_on_chromosome = shuffled["chrom"].iloc[:n_wanted].value_counts()
    anchors = (shuffled["start"] + shuffled["end"]) // 2 if study.eqtl_distances == "uniform" else shuffled["tss"]
    causal_of_gene: dict[int, _Causal] = {}
    n_due = 0
    for chromosome in chromosomes:
        n_due += n_on_chromosome.get(chromosome.name, 0)
        positions = chromosome.variants["pos"].to_numpy()
        for gene in shuffled.index[shuffled["chrom"] == chromosome.name]:
            if len(causal_of_gene) == n_due:
                break
            if causal := _first_common(_by_preference(rng, study, positions, anchors[gene]), chromosome, study):
                causal_of_gene[gene] = causal
    n_eqtls = len(causal_of_gene)
    if n_eqtls < n_wanted:
        message = "Only %d of %d eQTLs were planted: the other genes are too abundant or lack a common variant nearby."
        logger.warning(message, n_eqtls, n_wanted)

    rows = np.array(sorted(causal_of_gene), int)
    variants = [causal_of_gene[row] for row in rows]
    signs = rng.choice([-1, 1], n_eqtls)
    effects = signs * rng.gamma(study.effect_shape, study.mean_effect / study.effect_shape, n_eqtls)
    is_shared = rng.random(n_eqtls) >= study.specific_share
    is_active = is_shared | (rng.integers(n_types, size=n_eqtls) == np.arange(n_types)[:, None])  # cell types x eQTLs
    cell_type, eqtl = np.nonzero(is_active)
    truth = {
        "cell_type": np.array(type_names(study))[cell_type],
        "gene_id": genes["gene_id"].to_numpy()[rows[eqtl]],
        "variant_id": [variants[at].variant_id for at in eqtl],
        "effect_allele": [variants[at].effect_allele for at in eqtl],
        "effect": effects[eqtl],
    }
    calls = np.array([variant.calls for variant in variants], np.float32).reshape(n_eqtls, study.n_genotyped)
    return Eqtls(rows, calls, np.where(is_active, effects, 0.0), pd.DataFrame(truth))


def _by_preference(rng: np.random.Generator, study: Study, positions: np.ndarray, anchor: int) -> np.ndarray:
    """The variants in reach: in random order, or by nearness to a place at a realistic distance."""
    rows = np.arange(*np.searchsorted(positions, [anchor - study.reach + 1, anchor + study.reach]))
    if study.eqtl_distances == "uniform":
        return rng.permutation(rows)
    target = anchor + rng.choice([-1, 1]) * rng.lognormal(np.log(MEDIAN_DISTANCE), DISTANCE_SD)
    return rows[np.argsort(np.abs(positions[rows] - target), kind="stable")]


def _first_common(rows: np.ndarray, chromosome: Chromosome, study: Study) -> _Causal | None:
    """The first variant that is common among the donors with cells, with the mean in place of missing calls."""
    for start in range(0, len(rows), VARIANTS_AT_A_TIME):
        batch = rows[start : start + VARIANTS_AT_A_TIME]
        calls = chromosome.read(batch).astype(np.float32)
        with_cells = calls[:, : study.n_donors]
        n_called = np.isfinite(with_cells).sum(axis=1)
        mean = np.nansum(with_cells, axis=1) / np.maximum(n_called, 1)
        usable = (np.abs(mean / 2 - 0.5) <= 0.5 - MIN_MAF) & (n_called >= (1 - MAX_MISSING_SHARE) * study.n_donors)
        if usable.any():
            first = usable.argmax()
            variant = chromosome.variants.iloc[batch[first]]
            return _Causal(variant["variant_id"], variant["alt"], np.nan_to_num(calls[first], nan=mean[first]))
    return None
