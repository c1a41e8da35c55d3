"""A gene batch's variants that pass the filters, and each gene's window among them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.association.packed import PackedDosages, pack, stacked
from cellqtl.association.permutations import Permutations, gene_generator
from cellqtl.association.region import RegionGenotypes
from cellqtl.cis.plan import GeneBatch
from cellqtl.expression.transforms import ranks_on_own_scale
from cellqtl.genetics.filters import FilteredVariants, filter_variants
from cellqtl.genetics.inheritance import hwe_applies
from cellqtl.models.cell_type import CellTypeWithDesign
from cellqtl.study.join import Study

_GENOTYPES_AT_A_TIME = 2**21
"""So many stay in the processor's cache from being read to being packed."""


@dataclass(frozen=True)
class BatchGenotypes:
    dosages: PackedDosages
    frequency: np.ndarray
    """Of the effect allele, among the study's donors."""
    variants: pa.Table
    genes: pd.DataFrame
    """Those with a variant. `first` and `stop` are rows of `variants`."""
    reason: np.ndarray
    """For each of the gene batch's variants, kept or not, an index of FILTER_REASONS."""
    n_imputed: np.ndarray
    groups: np.ndarray | None
    """See `exchangeable_groups`."""

    @property
    def windows(self) -> list[range]:
        return list(map(range, self.genes["first"], self.genes["stop"]))

    def distances(self, gene: int, variants: np.ndarray | range) -> np.ndarray:
        """From a gene's TSS, along its strand."""
        sign = -1 if self.genes["strand"].iat[gene] == "-" else 1
        return (self.variants["pos"].to_numpy()[variants] - self.genes["tss"].iat[gene]) * sign

    def generator(self, gene: int, seed: int) -> np.random.Generator:
        """A gene is known by its place, so that the spelling of its ID cannot change a result."""
        return gene_generator(seed, f"{self.genes['chromosome'].iat[gene]}:{self.genes['tss'].iat[gene]}")

    def engine(self, cell_type: CellTypeWithDesign, study: Study) -> tuple[RegionGenotypes, Permutations]:
        region = RegionGenotypes(self.dosages)
        covariance, n_permutations = cell_type.genotype_covariance, study.settings.permutations
        return region, Permutations(region, covariance, n_permutations=n_permutations, groups=self.groups)


def read_batch(
    batch: GeneBatch, cell_type: CellTypeWithDesign, study: Study, *, as_mapped: bool = False
) -> BatchGenotypes:
    """`as_mapped` gives --model spearman its ranks of the dosages."""
    settings = study.settings
    packed, facts = [], []
    for rows in np.array_split(batch.variants, 1 + len(batch.variants) * len(study.donors) // _GENOTYPES_AT_A_TIME):
        block = read_filtered(study, batch.chromosome, rows, cell_type, settings.maf)
        packed.append(
            pack(
                _ranks(block.dosages, cell_type)
                if as_mapped and settings.model_traits.ranks_genotypes
                else block.dosages
            )
        )
        facts.append((rows[block.kept], block.frequency, block.reason, block.n_imputed))
    rows, frequency, reason, n_imputed = map(np.concatenate, zip(*facts, strict=True))
    variants = study.genotypes.variants.take(rows).append_column("effect_allele_freq", pa.array(frequency))
    first, stop = (np.searchsorted(rows, batch.genes[bound]) for bound in ("first", "stop"))
    genes = batch.genes.assign(first=first, stop=stop)[stop > first]
    groups = exchangeable_groups(batch.chromosome, cell_type, study)
    return BatchGenotypes(stacked(packed), frequency, variants, genes, reason, n_imputed, groups)


def exchangeable_groups(chromosome: str, cell_type: CellTypeWithDesign, study: Study) -> np.ndarray | None:
    """A number for each donor's ancestry and, on X, sex. None if all donors are alike."""
    groups = cell_type.genotype_covariance.ancestry_groups()
    if chromosome == "X" and (is_male := study.relatedness.is_male(cell_type.donors)) is not None:
        groups = 2 * groups + is_male
    return groups if np.ptp(groups) else None


def read_filtered(
    study: Study, chromosome: str, rows: np.ndarray, cell_type: CellTypeWithDesign, maf: float
) -> FilteredVariants:
    """The cell type's dosages, with the filters and frequencies of the whole study."""
    settings = study.settings
    hwe = settings.hwe if hwe_applies(chromosome) else 0
    passing = partial(filter_variants, maf=maf, hwe=hwe, call_rate=settings.call_rate)
    if not settings.first_format:
        tested = pd.Index(study.donors).get_indexer(pd.Index(cell_type.donors))
        return passing(study.genotypes.read(rows, study.columns_of(study.donors)), tested=tested)

    # An older run's leads passed its own filters. Its largest cell type gives the frequencies, as in its exports.
    own = passing(study.genotypes.read(rows, study.columns_of(cell_type.donors)))
    counted = study.columns_of(cell_type.record.get("frequency_donors", cell_type.donors))
    dosages = pd.DataFrame(study.genotypes.read(rows[own.kept], counted), dtype=np.float64)
    return replace(own, frequency=dosages.mean(axis=1).fillna(0).to_numpy() / 2)


def _ranks(dosages: np.ndarray, cell_type: CellTypeWithDesign) -> np.ndarray:
    """Each donor's dosage is replaced by its rank among the samples."""
    donor = cell_type.design.donor_of_sample
    one_sample = np.searchsorted(donor, np.arange(dosages.shape[1]))
    if len(dosages):
        dosages[:] = ranks_on_own_scale(dosages[:, donor].astype(np.float64))[:, one_sample]
    return dosages
