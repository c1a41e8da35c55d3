"""Which genes have an eQTL, at which variant, how strong and in which cell types."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.simulation.design import type_names
from cellqtl.simulation.genome import Chromosome
from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import Study

logger = logging.getLogger(__name__)

MEDIAN_DISTANCE = 25_000
DISTANCE_SD = 1.5  # of the logarithm, which puts about a sixth beyond 100 kb
MIN_MAF = 0.1
MAX_MISSING_SHARE = 0.02
MAX_R2_OF_DISTINCT = 0.3
VARIANTS_AT_A_TIME = 32


@dataclass(frozen=True)
class Eqtls:
    """The planted eQTLs, in the order of their genes. Second variants, for other cell types, follow at the end."""

    genes: np.ndarray  # each eQTL's row among the genes
    calls: np.ndarray  # eQTLs x donors
    effects: np.ndarray  # cell types x eQTLs: half the natural-log ratio of the two homozygotes
    truth: pd.DataFrame  # cell_type, gene_id, variant_id, effect_allele, effect
    dynamic: pd.DataFrame = field(default_factory=pd.DataFrame)  # from `_draw_changes`, with the same names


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
    """Choose a causal variant, and its effect in each cell type, for `egene_share` of the genes.

    Only `eligible` genes are drawn. One without a common variant in reach is replaced by another on its chromosome or
    on a later one.
    """
    _require_possible_sharing(study)
    rng = stream(study.seed, "eqtls")
    causal_of_gene = _choose_variants(rng, study, genes, eligible, chromosomes)
    rows = np.array(sorted(causal_of_gene), int)
    variants = [causal_of_gene[row][0] for row in rows]
    effects = _draw_effects(rng, study, len(rows))

    dynamic = _draw_changes(study, len(rows))
    effects[:, dynamic.index[::2]] = 0
    dynamic["gene_id"] = genes["gene_id"].to_numpy()[rows[dynamic.index]]
    dynamic["variant_id"] = [variants[at].variant_id for at in dynamic.index]
    dynamic["effect_allele"] = [variants[at].effect_allele for at in dynamic.index]

    # A gene's second variant takes over its effect in some cell types, as a further eQTL.
    second = [eqtl for eqtl, row in enumerate(rows) if len(causal_of_gene[row]) > 1]
    is_taken_over = _some_of_the_active(stream(study.seed, "taken over"), effects[:, second])
    second_effects = np.where(is_taken_over, effects[:, second], 0.0)
    effects[:, second] -= second_effects
    effects = np.hstack([effects, second_effects])
    variants += [causal_of_gene[row][1] for row in rows[second]]
    rows = np.append(rows, rows[second])

    cell_type, eqtl = np.nonzero(effects)
    truth = {
        "cell_type": np.array(type_names(study))[cell_type],
        "gene_id": genes["gene_id"].to_numpy()[rows[eqtl]],
        "variant_id": [variants[at].variant_id for at in eqtl],
        "effect_allele": [variants[at].effect_allele for at in eqtl],
        "effect": effects[cell_type, eqtl],
    }
    calls = np.array([variant.calls for variant in variants], np.float32).reshape(len(rows), study.n_genotyped)
    return Eqtls(rows, calls, effects, pd.DataFrame(truth), dynamic.sort_index())


def _require_possible_sharing(study: Study) -> None:
    if study.specific_share + study.lineage_share > 1:
        raise InputError(
            f"--specific-share is {study.specific_share:g} and --lineage-share {study.lineage_share:g}, "
            "which is more than all eQTLs. Lower one of them."
        )
    if study.lineage_share and not 2 <= study.lineages <= len(study.cell_types):
        raise InputError(
            f"--lineage-share needs at least 2 --lineages, and no more than there are cell types. There are "
            f"{study.lineages} lineages and {len(study.cell_types)} cell types."
        )


def _choose_variants(
    rng: np.random.Generator, study: Study, genes: pd.DataFrame, eligible: np.ndarray, chromosomes: Iterable[Chromosome]
) -> dict[int, list[_Causal]]:
    """By row of `genes`: each eGene's causal variant and, for `distinct_share` of them, a second one in low LD."""
    n_wanted, second_rng = round(study.egene_share * len(genes)), stream(study.seed, "second variants")
    shuffled = genes.reset_index(drop=True).iloc[rng.permutation(np.flatnonzero(eligible))]
    n_on_chromosome = shuffled["chrom"].iloc[:n_wanted].value_counts()
    anchors = (shuffled["start"] + shuffled["end"]) // 2 if study.eqtl_distances == "uniform" else shuffled["tss"]
    causal_of_gene: dict[int, list[_Causal]] = {}
    n_due = 0
    for chromosome in chromosomes:
        n_due += n_on_chromosome.get(chromosome.name, 0)
        positions = chromosome.variants["pos"].to_numpy()
        for gene in shuffled.index[shuffled["chrom"] == chromosome.name]:
            if len(causal_of_gene) == n_due:
                break
            if not (first := _first_common(_by_preference(rng, study, positions, anchors[gene]), chromosome, study)):
                continue
            causal_of_gene[gene] = [first]
            if second_rng.random() < study.distinct_share:
                candidates = _by_preference(second_rng, study, positions, anchors[gene])
                if second := _first_common(candidates, chromosome, study, unlike=first):
                    causal_of_gene[gene].append(second)
    if len(causal_of_gene) < n_wanted:
        message = "Only %d of %d eQTLs were planted: the other genes are too abundant or lack a common variant nearby."
        logger.warning(message, len(causal_of_gene), n_wanted)
    return causal_of_gene


def _draw_effects(rng: np.random.Generator, study: Study, n_eqtls: int) -> np.ndarray:
    """Cell types x eQTLs, with 0 where an eQTL does not act."""
    n_types = len(study.cell_types)
    signs = rng.choice([-1, 1], n_eqtls)
    sizes = rng.gamma(study.effect_shape, study.mean_effect / study.effect_shape, n_eqtls)
    breadth, chosen_type = rng.random(n_eqtls), rng.integers(n_types, size=n_eqtls)
    cell_type = np.arange(n_types)[:, None]
    lineage = cell_type * study.lineages // n_types

    # The remaining draws have a stream of their own, so that these options leave the other eQTLs as they are.
    sharing_rng = stream(study.seed, "sharing")
    is_active = np.select(
        [breadth < study.specific_share, breadth < study.specific_share + study.lineage_share],
        [cell_type == chosen_type, lineage == sharing_rng.integers(study.lineages, size=n_eqtls)],
        default=True,
    )
    # The sizes keep their mean.
    relative_sizes = sharing_rng.lognormal(-(study.effect_sd**2) / 2, study.effect_sd, is_active.shape)
    effects = np.where(is_active, signs * sizes * relative_sizes, 0.0)
    is_opposite = _some_of_the_active(sharing_rng, effects) & (sharing_rng.random(n_eqtls) < study.opposite_share)
    return np.where(is_opposite, -effects, effects)


def _draw_changes(study: Study, n_eqtls: int) -> pd.DataFrame:
    """How the effects of some eQTLs change, indexed by eQTL in random order.

    `column` is an axis of the state, or the condition, which follows the axes.
    """
    rng = stream(study.seed, "changes")
    n_changing = round(study.dynamic_share * n_eqtls) if study.has_contexts else 0
    terms = ["pseudotime"] if study.states == 1 else [f"X_state_{axis + 1}" for axis in range(study.states)]
    column = rng.integers(max(study.states + (study.conditions > 1), 1), size=n_changing)
    is_state = column < study.states
    sizes = rng.gamma(study.effect_shape, study.mean_effect / study.effect_shape, n_changing)
    changes = {
        "column": column,
        "term": np.array([*terms, "condition"])[column],
        "shape": np.where(is_state & (rng.random(n_changing) < study.transient_share), "peak", "trend"),
        "peak_at": rng.uniform(-0.5, 0.5, n_changing),
        # An axis spans several units, and a condition one.
        "effect": rng.choice([-1, 1], n_changing) * sizes * np.where(is_state, 0.25, 1),
    }
    return pd.DataFrame(changes, rng.permutation(n_eqtls)[:n_changing])


def _some_of_the_active(rng: np.random.Generator, effects: np.ndarray) -> np.ndarray:
    """For each eQTL, a random choice of the cell types in which it acts: at least one of several, and never all."""
    is_active = effects != 0
    n_active = is_active.sum(axis=0)
    n_chosen = np.minimum(rng.integers(1, np.maximum(n_active, 2)), n_active - 1)
    random_rank = np.where(is_active, rng.random(effects.shape), np.inf).argsort(axis=0).argsort(axis=0)
    return random_rank < n_chosen


def _by_preference(rng: np.random.Generator, study: Study, positions: np.ndarray, anchor: int) -> np.ndarray:
    """The variants in reach: in random order, or by nearness to a place at a realistic distance."""
    rows = np.arange(*np.searchsorted(positions, [anchor - study.reach + 1, anchor + study.reach]))
    if study.eqtl_distances == "uniform":
        return rng.permutation(rows)
    target = anchor + rng.choice([-1, 1]) * rng.lognormal(np.log(MEDIAN_DISTANCE), DISTANCE_SD)
    return rows[np.argsort(np.abs(positions[rows] - target), kind="stable")]


def _first_common(
    rows: np.ndarray, chromosome: Chromosome, study: Study, *, unlike: _Causal | None = None
) -> _Causal | None:
    """The first variant that is common among the donors with cells, with the mean in place of missing calls.

    It is in low LD with the variant `unlike`, if that is given.
    """
    for start in range(0, len(rows), VARIANTS_AT_A_TIME):
        batch = rows[start : start + VARIANTS_AT_A_TIME]
        calls = chromosome.read(batch).astype(np.float32)
        with_cells = calls[:, : study.n_donors]
        n_called = np.isfinite(with_cells).sum(axis=1)
        mean = np.nansum(with_cells, axis=1) / np.maximum(n_called, 1)
        usable = (np.abs(mean / 2 - 0.5) <= 0.5 - MIN_MAF) & (n_called >= (1 - MAX_MISSING_SHARE) * study.n_donors)
        for place in np.flatnonzero(usable):
            filled = np.nan_to_num(calls[place], nan=mean[place])
            if unlike is None or np.corrcoef(filled, unlike.calls)[0, 1] ** 2 < MAX_R2_OF_DISTINCT:
                variant = chromosome.variants.iloc[batch[place]]
                return _Causal(variant["variant_id"], variant["alt"], filled)
    return None
