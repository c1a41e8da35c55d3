"""Tests one gene batch's genes in all their cell types together."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Basis, scaled_kinship
from cellqtl.association.structure import fit_genotype_covariance
from cellqtl.cis.batch_genotypes import read_batch
from cellqtl.cis.plan import GeneBatch
from cellqtl.commands.joint.scores import DonorScores
from cellqtl.commands.joint.statistics import Window, evaluate_jointly, plain_basis
from cellqtl.models.cell_type import CellTypeWithDesign
from cellqtl.models.model import observed_genotype_covariance
from cellqtl.results.columns import VARIANT_NAMES
from cellqtl.study.join import Study


@dataclass(frozen=True)
class PooledCellTypes:
    """What the joint tests of all genes share."""

    cell_type: CellTypeWithDesign
    """All cell types as one: every donor once, and the genes that were tested in two cell types or more."""
    basis: Basis
    scores: dict[str, DonorScores]
    """By cell type."""
    donor_places: dict[str, np.ndarray]
    """By cell type: where its donors are among all donors."""
    p_genes: dict[str, dict[str, float]]
    """The run's gene-level p-values, by gene ID and then by cell type."""


def pool_cell_types(scores: dict[str, DonorScores], tested: pd.DataFrame, study: Study) -> PooledCellTypes:
    """Pool the donors and genes of all cell types. `tested` has the rows of `genes.tsv` that were tested."""
    p_genes: dict[str, dict[str, float]] = defaultdict(dict)
    for gene_id, name, p_gene in zip(tested["gene_id"], tested["cell_type"], tested["p_gene"], strict=True):
        p_genes[gene_id][name] = p_gene
    genes = study.genes.loc[study.gene_order]
    genes = genes[genes["gene_id"].isin(tested["gene_id"][tested["gene_id"].duplicated()])].copy()
    donors = sorted({donor for of_cell_type in scores.values() for donor in of_cell_type.donors})
    basis = plain_basis(len(donors))
    kinship = study.relatedness.kinship(donors)
    if kinship is not None:
        kinship = scaled_kinship(kinship, basis.design.donor_of_sample)
    covariance = replace(fit_genotype_covariance(observed_genotype_covariance(donors, study), kinship), matrix=kinship)
    samples = pd.DataFrame({"donor": donors})
    pooled = CellTypeWithDesign("all cell types", genes, samples, donors, {}, basis.design, covariance)
    places = {name: pd.Index(donors).get_indexer(pd.Index(scores[name].donors)) for name in scores}
    return PooledCellTypes(pooled, basis, scores, places, p_genes)


def joint_batch(batch: GeneBatch, *, pool: PooledCellTypes, study: Study) -> pd.DataFrame:
    """A row for each gene that has a variant. It names a lead only if the summed scores did best."""
    genotypes, settings = read_batch(batch, pool.cell_type, study), study.settings
    if genotypes.genes.empty:
        return pd.DataFrame()
    region, permutations = genotypes.region_and_permutations(pool.cell_type, study)
    batch_scores = {name: scores.of(genotypes.genes["gene_id"]) for name, scores in pool.scores.items()}
    rows = []
    for gene, (gene_id, span) in enumerate(zip(genotypes.genes["gene_id"], genotypes.windows, strict=True)):
        p_of_cell_type = pool.p_genes[gene_id]
        gene_scores = np.zeros((len(p_of_cell_type), len(pool.cell_type.donors)))
        for number, name in enumerate(p_of_cell_type):
            gene_scores[number, pool.donor_places[name]] = batch_scores[name][gene_id]
        window = Window(
            region,
            permutations,
            span,
            distances=genotypes.distances(gene, span),
            frequencies=genotypes.frequency[span],
            weigh_by_distance=settings.gene_test != "min-p",
            seed=int(genotypes.generator(gene, settings.seed).integers(2**63)),
        )
        test = evaluate_jointly(gene_scores, np.array(list(p_of_cell_type.values())), window, pool.basis)
        row = {"gene_id": gene_id, "p_joint": test.p, "p_shared": test.p_shared}
        if test.shared_wins:
            (lead,) = genotypes.variants.select(VARIANT_NAMES).slice(test.shared_lead, 1).to_pylist()
            row |= lead | {"best_test": "shared"}
        rows.append(row)
    return pd.DataFrame(rows)
