"""The rows that the tests of traits and of states share: which genes and variants are tested, and the two tables."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.cis.batch_genotypes import BatchGenotypes
from cellqtl.commands.interact.settings import InteractSettings
from cellqtl.commands.interact.tables import EXPRESSION_BY_COPIES, INTERACTION_EFFECTS, INTERACTIONS
from cellqtl.results.columns import GENE_AND_VARIANT_NAMES, VARIANT_NAMES
from cellqtl.running.checkpoints import read_checkpoints
from cellqtl.significance.gene_level import distance_penalties
from cellqtl.study.join import Study

LEAST_FAMILIES = 10
"""Each level of a trait needs this many families, and a number or a state twice as many."""
_BY_LEVEL = "by_level"
"""A checkpoint's column with each gene's rows of `interaction_effects.tsv`, as JSON."""


class WantedGenes:
    """One cell type's rows of `genes.tsv` that are to be tested."""

    def __init__(self, genes: pd.DataFrame, study: Study, settings: InteractSettings) -> None:
        self._genes, self.leads_only = genes.set_index("gene_id"), settings.leads
        self._weighs_by_distance = study.settings.gene_test == "distance"
        self.ids = self._genes.index

    def rows(self, genotypes: BatchGenotypes, test: Callable[[int, range], dict[str, object]]) -> pd.DataFrame:
        """A row for each of the batch's genes. `test` gives the columns of a gene, for a range of the variants."""
        variant_ids, rows = genotypes.variants["variant_id"].to_pylist(), []
        for gene, (gene_id, variants) in enumerate(zip(genotypes.genes["gene_id"], genotypes.windows, strict=True)):
            in_run = self._genes.loc[gene_id]
            row = {"cell_type": in_run["cell_type"], "gene_id": gene_id, "gene_name": in_run["gene_name"]}
            if self.leads_only:
                row |= in_run[VARIANT_NAMES].to_dict()
                if in_run["variant_id"] not in variant_ids:  # a borrowed call's variant
                    rows.append(row | {"status": "no_genotypes"})
                    continue
                lead = variant_ids.index(in_run["variant_id"])
                variants = range(lead, lead + 1)
            rows.append(row | {"n_variants": len(variants)} | test(gene, variants))
        return pd.DataFrame(rows)

    def penalties(self, genotypes: BatchGenotypes, gene: int, variants: range) -> np.ndarray:
        """As in the run's own gene-level test."""
        if not self._weighs_by_distance:
            return np.zeros(len(variants))
        return distance_penalties(genotypes.distances(gene, variants), genotypes.frequency[variants])


def variant_columns(genotypes: BatchGenotypes, variant: int, by_level: Iterable[dict] = ()) -> dict[str, object]:
    """The columns that name a batch's variant, and that carry its effects by level or along an axis."""
    (row,) = genotypes.variants.select(VARIANT_NAMES).slice(variant, 1).to_pylist()
    return row | {_BY_LEVEL: json.dumps(list(by_level))}


def fitted_expression(mean: float, beta: float, frequency: float, *, is_fold_change: bool) -> dict[str, float]:
    """Each genotype's expression, given that of all donors. No group's own mean is shown, as it may be one donor's.

    `frequency` is the whole study's. The tested donors' own would tell the genotypes of those who were left out.
    """
    copies, mean_copies = np.arange(3), 2 * frequency
    if is_fold_change:
        rise = (2**beta - 1) / 2
        fitted = mean * (1 + rise * copies) / (1 + rise * mean_copies)
    else:
        fitted = mean + beta * (copies - mean_copies)
    return dict(zip(EXPRESSION_BY_COPIES, fitted.tolist(), strict=True))


def read_tests(checkpoints: Iterable[Path], wanted: pd.DataFrame, *, is_state: bool) -> pd.DataFrame:
    """A row for each `wanted` gene. One that the samples of a split or a pool do not express is `low_expression`."""
    own_columns = ["shape"] if is_state else ["baseline"]
    columns = [*INTERACTIONS.names, "n_variants", "term", *own_columns, "beta", "beta_se", "p_nominal"]
    tests = read_checkpoints(checkpoints, [*columns, _BY_LEVEL])
    key = ["cell_type", "gene_id"]
    lost = wanted[~pd.MultiIndex.from_frame(wanted[key]).isin(list(zip(*(tests[name] for name in key), strict=True)))]
    if lost.empty:
        return tests
    return pd.concat([tests, lost[[*key, "gene_name"]].assign(status="low_expression")], ignore_index=True)


def effects_of(tests: pd.DataFrame) -> pd.DataFrame:
    """The rows of `interaction_effects.tsv`: every gene's levels or, along a state, each hit's stretches."""
    if _BY_LEVEL not in tests:
        return pd.DataFrame()
    if "shape" in tests:
        tests = tests[tests["is_interaction"]]
    by_level = tests[_BY_LEVEL].dropna().map(json.loads).explode().dropna()
    effects = pd.DataFrame(by_level.tolist(), by_level.index)
    shared = ["cell_type", *GENE_AND_VARIANT_NAMES, "term" if "shape" in tests else "baseline"]
    effects = tests.loc[by_level.index, shared].assign(**{str(name): values.array for name, values in effects.items()})
    always = [name for name in INTERACTION_EFFECTS.names if name not in effects]
    return effects.assign(**dict.fromkeys(always, np.nan)).rename(columns={"term": "axis"})
