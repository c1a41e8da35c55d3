"""Tests one gene batch's genes in all their cell types together."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellqtl.association.covariance import Basis, scaled_kinship
from cellqtl.association.structure import fit_genotype_covariance
from cellqtl.cis.batch_genotypes import read_batch
from cellqtl.cis.plan import GeneBatch
from cellqtl.commands.joint.scores import TypeScores
from cellqtl.commands.joint.statistics import Window, evaluate_jointly, plain_basis
from cellqtl.followup.legacy import VARIANT
from cellqtl.models.cell_type import CellTypeWithDesign
from cellqtl.models.model import seen_genotypes
from cellqtl.study.join import Study


@dataclass(frozen=True)
class AllTypes:
    pooled: CellTypeWithDesign
    """Every donor once, and the genes that were tested in two types or more."""
    basis: Basis
    types: dict[str, TypeScores]
    columns: dict[str, np.ndarray]
    """Where each type's donors are among all."""
    p_genes: dict[str, dict[str, float]]
    """The run's, by gene and type."""


def pool_types(types: dict[str, TypeScores], tested: pd.DataFrame, study: Study) -> AllTypes:
    p_genes: dict[str, dict[str, float]] = {}
    for gene_id, name, p in zip(tested["gene_id"], tested["cell_type"], tested["p_gene"], strict=True):
        p_genes.setdefault(gene_id, {})[name] = p
    genes = study.genes.loc[study.gene_order]
    genes = genes[genes["gene_id"].isin([gene for gene, own in p_genes.items() if len(own) > 1])].copy()
    donors = sorted({donor for own in types.values() for donor in own.donors})
    basis = plain_basis(len(donors))
    design = basis.design
    if (kinship := study.relatedness.kinship(donors)) is not None:
        kinship = scaled_kinship(kinship, design.donor_of_sample)
    covariance = fit_genotype_covariance(seen_genotypes(donors, study), kinship)
    samples = pd.DataFrame({"donor": donors})
    pooled = CellTypeWithDesign(
        "all cell types", genes, samples, donors, {}, design, replace(covariance, matrix=kinship)
    )
    columns = {name: pd.Index(donors).get_indexer(pd.Index(own.donors)) for name, own in types.items()}
    return AllTypes(pooled, basis, types, columns, p_genes)


def joint_batch(batch: GeneBatch, *, everything: AllTypes, study: Study) -> pd.DataFrame:
    """A row for each gene that has a variant. It names a lead only if the summed scores did best."""
    genotypes, settings = read_batch(batch, everything.pooled, study), study.settings
    if genotypes.genes.empty:
        return pd.DataFrame()
    engine, variants = genotypes.engine(everything.pooled, study), genotypes.variants.select(VARIANT)
    by_type = {name: own.of(genotypes.genes["gene_id"]) for name, own in everything.types.items()}
    rows = []
    for gene, (gene_id, span) in enumerate(zip(genotypes.genes["gene_id"], genotypes.windows, strict=True)):
        p_types = everything.p_genes[gene_id]
        scores = np.zeros((len(p_types), len(everything.pooled.donors)))
        for own, name in zip(scores, p_types, strict=True):
            own[everything.columns[name]] = by_type[name][gene_id]
        seed = int(genotypes.generator(gene, settings.seed).integers(2**63))
        distances, frequencies = genotypes.distances(gene, span), genotypes.frequency[span]
        window = Window(*engine, span, distances, frequencies, settings.gene_test != "min-p", seed)
        test = evaluate_jointly(scores, np.array(list(p_types.values())), window, everything.basis)
        row = {"gene_id": gene_id, "p_joint": test.p, "p_shared": test.p_shared}
        if test.shared_wins:
            row |= variants.slice(test.shared_lead, 1).to_pylist()[0] | {"best_test": "shared"}
        rows.append(row)
    return pd.DataFrame(rows)
