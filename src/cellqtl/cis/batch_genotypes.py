"""A gene batch's variants that pass the filters, and each gene's window among them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.association.packed import PackedDosages, concatenate_dosages, pack
from cellqtl.association.permutations import Permutations, gene_generator
from cellqtl.association.region import RegionGenotypes
from cellqtl.cis.plan import GeneBatch
from cellqtl.expression.transforms import rescaled_ranks
from cellqtl.genetics.filters import FilteredVariants, FilterOutcomes, filter_in_subset, filter_variants
from cellqtl.genetics.inheritance import hwe_applies
from cellqtl.models.cell_type import CellTypeWithDesign
from cellqtl.study.join import Study

_GENOTYPES_AT_A_TIME = 2**21
"""A block of this many genotypes stays in the processor's cache from being read to being packed."""
_LEAST_VARIANTS_AT_A_TIME = 1024
"""With fewer, looking up the donors for each block would cost as much as reading it."""


@dataclass(frozen=True)
class BatchGenotypes:
    """The genotypes of one gene batch. Its methods take a gene by its row number in `genes`."""

    dosages: PackedDosages
    """The variants that passed, by the cell type's donors."""
    frequency: np.ndarray
    """Each of these variants' frequency of the effect allele, among all the study's donors."""
    variants: pa.Table
    """Their IDs, positions, alleles and frequencies."""
    genes: pd.DataFrame
    """The batch's genes that have a variant. `first` and `stop` are now rows of `variants`."""
    failed_filter: np.ndarray
    """For each variant of the batch, passed or not: an index of `FILTER_REASONS`, which is 0 if it passed."""
    n_imputed: np.ndarray
    """For each variant that passed, the missing calls that were replaced by its mean."""
    groups: np.ndarray | None
    """The donors' `exchangeable_groups`."""

    @property
    def windows(self) -> list[range]:
        """Each gene's rows of `variants`."""
        return list(map(range, self.genes["first"], self.genes["stop"]))

    def distances(self, gene: int, variants: np.ndarray | range) -> np.ndarray:
        """The variants' distances from a gene's TSS, along its strand."""
        _, tss, strand = self._places[gene]
        return (self._positions[variants] - tss) * (-1 if strand == "-" else 1)

    def generator(self, gene: int, seed: int) -> np.random.Generator:
        """A gene's random numbers. They depend on its position, so that the spelling of its ID changes no result."""
        chromosome, tss, _ = self._places[gene]
        return gene_generator(seed, f"{chromosome}:{tss}")

    @cached_property
    def _places(self) -> list[tuple[str, int, str]]:
        """Each gene's chromosome, TSS and strand. Asking pandas for them gene by gene holds up the other threads."""
        return list(self.genes[["chromosome", "tss", "strand"]].itertuples(index=False, name=None))

    @cached_property
    def _positions(self) -> np.ndarray:
        return self.variants["pos"].to_numpy()

    def region_and_permutations(
        self, cell_type: CellTypeWithDesign, study: Study
    ) -> tuple[RegionGenotypes, Permutations]:
        """The dosages in the two forms that the tests take: for the nominal scan, and for the permutations."""
        region = RegionGenotypes(self.dosages)
        covariance, n_permutations = cell_type.genotype_covariance, study.settings.permutations
        return region, Permutations(region, covariance, n_permutations=n_permutations, groups=self.groups)


def read_batch(
    batch: GeneBatch, cell_type: CellTypeWithDesign, study: Study, *, as_mapped: bool = False
) -> BatchGenotypes:
    """Read, filter and pack a batch's genotypes. With `as_mapped`, a model that ranks the dosages gets their ranks."""
    ranked = as_mapped and study.settings.model_traits.ranks_genotypes
    n_blocks = 1 + len(batch.variants) // max(_GENOTYPES_AT_A_TIME // len(study.donors), _LEAST_VARIANTS_AT_A_TIME)
    packed, by_block = [], []
    for rows in np.array_split(batch.variants, n_blocks):
        block = read_filtered(study, batch.chromosome, rows, cell_type, study.settings.maf)
        packed.append(pack(_ranks(block.dosages, cell_type) if ranked else block.dosages))
        by_block.append((rows[block.kept], block.frequency, block.reason, block.n_imputed))
    passed, frequency, failed_filter, n_imputed = map(np.concatenate, zip(*by_block, strict=True))
    variants = study.genotypes.variants.take(passed).append_column("effect_allele_freq", pa.array(frequency))
    first, stop = np.searchsorted(passed, batch.genes["first"]), np.searchsorted(passed, batch.genes["stop"])
    genes = batch.genes.assign(first=first, stop=stop)[stop > first]
    groups = exchangeable_groups(batch.chromosome, cell_type, study)
    return BatchGenotypes(concatenate_dosages(packed), frequency, variants, genes, failed_filter, n_imputed, groups)


def exchangeable_groups(chromosome: str, cell_type: CellTypeWithDesign, study: Study) -> np.ndarray | None:
    """Each donor's group for the permutations: a number for their ancestry and, on X, sex. None if all are alike."""
    groups = cell_type.genotype_covariance.ancestry_groups()
    if chromosome == "X" and (is_male := study.relatedness.is_male(cell_type.donors)) is not None:
        groups = 2 * groups + is_male
    return groups if np.ptp(groups) else None


def read_filtered(
    study: Study, chromosome: str, rows: np.ndarray, cell_type: CellTypeWithDesign, maf: float
) -> FilteredVariants:
    """The dosages of the cell type's donors, with the filters and the frequencies of all the study's donors."""
    hwe = study.settings.hwe if hwe_applies(chromosome) else 0
    apply_filters = partial(filter_variants, maf=maf, hwe=hwe, call_rate=study.settings.call_rate)
    if not study.settings.first_format:
        return _filtered_among_all(study, rows, cell_type.donors, apply_filters, study.filter_outcomes(maf))

    # In the first format, each cell type had its own filters. The largest gives the frequencies, as in the exports.
    filtered = apply_filters(study.genotypes.read(rows, study.columns_of(cell_type.donors)))
    counted = study.columns_of(cell_type.frequency_donors or cell_type.donors)
    dosages = pd.DataFrame(study.genotypes.read(rows[filtered.kept], counted), dtype=np.float64)
    return replace(filtered, frequency=dosages.mean(axis=1).fillna(0).to_numpy() / 2)


def _filtered_among_all(
    study: Study,
    rows: np.ndarray,
    donors: list[str],
    apply_filters: Callable[[np.ndarray], FilteredVariants],
    outcomes: FilterOutcomes,
) -> FilteredVariants:
    """All cell types share the filters' `outcomes`, so after the first, each reads only its donors at what passed."""
    in_subset = partial(filter_in_subset, n_tested=len(donors), n_donors=len(study.donors))
    if outcomes.is_known[rows].all():
        columns = study.columns_of(donors)
        known = outcomes.reason[rows], outcomes.frequency[rows]
        return in_subset(*known, lambda passed: study.genotypes.read(rows[passed], columns))
    dosages = study.genotypes.read(rows, study.columns_of(study.donors))
    if len(donors) == len(study.donors):
        return outcomes.add(rows, apply_filters(dosages))
    tested = dosages.take(pd.Index(study.donors).get_indexer(pd.Index(donors)), axis=1)
    outcomes.add(rows, apply_filters(dosages))
    return in_subset(outcomes.reason[rows], outcomes.frequency[rows], lambda passed: tested[passed])


def _ranks(dosages: np.ndarray, cell_type: CellTypeWithDesign) -> np.ndarray:
    """Replace each donor's dosage by its rank among the samples, in place."""
    donor_of_sample = cell_type.design.donor_of_sample
    first_sample = np.searchsorted(donor_of_sample, np.arange(dosages.shape[1]))
    if len(dosages):
        dosages[:] = rescaled_ranks(dosages[:, donor_of_sample].astype(np.float64))[:, first_sample]
    return dosages
