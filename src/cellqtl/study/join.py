"""The one place where expression, genotypes, covariates and kinship are joined by ID."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples, require_shared
from cellqtl.genetics.filters import FilterOutcomes
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.io.kinship import id_file_of, read_kinship
from cellqtl.io.samples import sample_table_for
from cellqtl.latent.ldvae import require_ldvae
from cellqtl.latent.mofa import require_mofa
from cellqtl.running.session import Session
from cellqtl.samples.covariates import encoded_width, open_covariates
from cellqtl.samples.expression import Expression
from cellqtl.settings.limits import (
    MOST_COVARIATES,
    MOST_DONORS,
    MOST_DONORS_IN_FULL_MATRIX,
    MOST_SAMPLES,
    require_at_most,
)
from cellqtl.settings.mapping import MappingSettings
from cellqtl.study.positions import matching_builds, place_genes, require_chromosomes, warn_of_ungenotyped
from cellqtl.study.relatedness import Relatedness

if TYPE_CHECKING:
    from cellqtl.io.cells import Cells
    from cellqtl.samples.cell_labels import CellLabels

logger = logging.getLogger(__name__)


class Study:
    """What all cell types share: the genotypes, the genes' positions, the covariates and the donors' relatedness.

    Creating it checks that the inputs fit together, and does nothing slow. A sample has up to three names: its own
    (`sample`), its donor's in the expression (`label`), and its donor's in the genotypes (`donor`).
    """

    def __init__(
        self,
        settings: MappingSettings,
        samples: pd.DataFrame,
        gene_ids: Sequence[str],
        annotation: pd.DataFrame,
        *,
        alternative_ids: Sequence[str] | None = None,
        cell_covariates: pd.DataFrame | None = None,
    ) -> None:
        """`samples` has each sample's `cell_type`, `sample` and `label`. `gene_ids` are those of the expression."""
        self.settings = settings
        self.cell_types = sorted(set(samples["cell_type"]))
        labels = sorted(set(samples["label"]))
        self.sample_table = pd.DataFrame({"donor": labels}, index=labels)
        """By label: the donor as the genotypes name it and, from `--samples`, any numbers of cells and reads."""
        if settings.samples is not None:
            self.sample_table = sample_table_for(settings.samples, labels)
        require_factor_library(settings.factor_method)
        self.genotypes = open_genotypes(
            settings.genotypes,
            field=settings.genotype_field,
            threads=settings.threads,
            cache=settings.cache,
            annotation=annotation,
        )
        self.genotype_column = {donor: column for column, donor in enumerate(self.genotypes.donors)}
        named = self._with_donors(samples)
        donors = named["donor"].dropna().unique()
        require_shared("donors", "the expression", donors, "the genotypes", self.genotypes.donors, _MAP_DONORS)

        self.kinship_table = None
        if isinstance(settings.kinship, Path) and settings.model_traits.is_mixed:
            self.kinship_table = read_kinship(settings.kinship)
            fix = "Label the matrix with the genotypes' donor names."
            require_shared("donors", "the expression", donors, settings.kinship, self.kinship_table.index, fix)
        self.covariates_of: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: pd.DataFrame(index=rows.index)
        """Gives the row of `--covariates` for each of the joined samples that it is given."""
        if settings.covariates is not None:
            self.covariates_of = open_covariates(settings.covariates, named, as_given=settings.keeps_values)

        kept, self.left_out = self.join(samples)
        self.n_donors_given = named["donor"].fillna(named["label"]).nunique()
        self.donors: list[str] = sorted(kept["donor"].unique())
        """The donors that every input has."""
        self.labels = set(kept["label"])
        """The names that the expression gives to the study's donors."""
        warn_of_left_out(self.left_out)
        if len(self.donors) < settings.min_donors:
            raise InputError(
                f"Only {len(self.donors)} donors are in all inputs ({examples(self.donors)}), and --min-donors is "
                f"{settings.min_donors}. The expression has {examples(sorted(donors))}; the genotypes have "
                f"{examples(self.genotypes.donors)}."
            )

        _require_within_limits(kept, [self.covariates_of(kept), cell_covariates], settings)
        if settings.shuffle_donors:
            logger.warning("The donors' genotypes are shuffled: this is a negative control, and any eGene is false.")
            # In a random circle, each donor gets the genotypes of the one before, so that none keeps their own.
            circle = np.random.default_rng(settings.seed).permutation(self.donors)
            self.genotype_column |= dict(zip(circle, self.columns_of(np.roll(circle, 1).tolist()), strict=True))
        columns = self.columns_of(self.donors)
        self.relatedness = Relatedness(self.genotypes, self.donors, columns, self.kinship_table, settings)

        self._filter_outcomes: dict[float, FilterOutcomes] = {}

        self.annotation = annotation
        self.genes = place_genes(gene_ids, alternative_ids, annotation, settings, self.genotypes)
        """A row for each gene of the expression, in its order."""
        self.gene_order = self.genes.sort_values(["chromosome", "tss", "gene_id"]).index.to_numpy()
        if (declared := self.genotypes.declared_chromosomes) is not None:
            require_chromosomes(self.genes, declared)
        # `load_genotypes` compares the builds. If it must first convert a VCF, the header is checked now.
        self.builds = {}
        if self.genotypes.needs_conversion:
            self.builds = matching_builds(annotation, settings.genes, self.genotypes, read_variants=False)

    @property
    def files(self) -> dict[str, object]:
        """The files that are read, by setting."""
        named = {name: getattr(self.settings, name) for name in ("genes", "samples", "covariates", "kinship")}
        if self.kinship_table is None:
            del named["kinship"]
        elif labels := id_file_of(named["kinship"]):
            named["kinship"] = [named["kinship"], labels]
        return {"genotypes": self.genotypes.files} | {name: path for name, path in named.items() if path is not None}

    def load_genotypes(self) -> None:
        """Read the variants, converting a VCF if need be, and check what its header could not show."""
        require_chromosomes(self.genes, self.genotypes.chromosomes)
        warn_of_ungenotyped(self.genes, self.genotypes.chromosomes)
        self.builds = matching_builds(self.annotation, self.settings.genes, self.genotypes, read_variants=True)

    def join(self, samples: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
        """The samples that every input has, and the names of the others by reason.

        The samples gain the column `donor`. They are sorted by it, and keep their index.
        """
        samples = self._with_donors(samples)
        lacking = {
            "not_in_sample_table": samples["donor"].isna(),
            "no_genotypes": ~samples["donor"].isin(self.genotypes.donors),
        }
        if self.kinship_table is not None:
            lacking["no_kinship"] = ~samples["donor"].isin(self.kinship_table.index)
        lacking["no_covariates"] = self.covariates_of(samples).isna().any(axis=1)
        reasons = np.select(list(lacking.values()), list(lacking), "")
        names = samples["sample"]
        left_out = {reason: sorted(set(names[reasons == reason])) for reason in lacking if reason in reasons}
        return samples[reasons == ""].sort_values(["donor", "sample"]), left_out

    def _with_donors(self, samples: pd.DataFrame) -> pd.DataFrame:
        return samples.assign(donor=samples["label"].map(self.sample_table["donor"]))

    def filter_outcomes(self, maf: float) -> FilterOutcomes:
        """What the study's variant filters, with this least frequency, have found so far among all its donors."""
        if maf not in self._filter_outcomes:
            self._filter_outcomes[maf] = FilterOutcomes(len(self.genotypes.variants))
        return self._filter_outcomes[maf]

    def columns_of(self, donors: Sequence[str]) -> np.ndarray:
        """These donors' columns in the genotypes."""
        return np.array([self.genotype_column[donor] for donor in donors])


@dataclass(frozen=True)
class Inputs:
    """A study whose inputs are opened and checked."""

    study: Study
    expressions: Callable[[Session], Iterable[Expression]]
    """Gives each cell type's expression. For cells, this is the slow pass over the counts."""
    files: dict[str, object]
    """The files, or the data in memory, that are read, by setting."""
    has_counts: bool
    """Whether the expression comes as counts, which cellqtl normalises itself."""
    labelled_cells: "tuple[Cells, CellLabels] | None" = None
    """If the expression comes from cells: those, and their samples before any filter."""


_MAP_DONORS = "Give --samples, a table whose column `sample` has the expression's names and `donor` the genotypes'."
_LEFT_OUT = {
    "not_in_sample_table": "that --samples does not list",
    "no_genotypes": "whose donor has no genotypes",
    "no_kinship": "whose donor is not in the kinship matrix",
    "no_covariates": "that lack a covariate",
}


def require_factor_library(method: str) -> None:
    """Stop if this `--factor-method` needs a library that is not installed."""
    if method == "ldvae":
        require_ldvae()
    elif method.startswith("mofa"):
        require_mofa()


def warn_of_left_out(left_out: dict[str, list[str]]) -> None:
    for reason, names in left_out.items():
        logger.warning("Left out %d samples %s: %s.", len(names), _LEFT_OUT[reason], examples(names))


def _require_within_limits(samples: pd.DataFrame, tables: list[pd.DataFrame | None], settings: MappingSettings) -> None:
    by_type = samples.groupby("cell_type")
    require_at_most(MOST_DONORS, by_type["donor"].nunique().max(), "donors", "Map subsets of the donors separately.")
    within_full_matrix = partial(require_at_most, MOST_DONORS_IN_FULL_MATRIX, samples["donor"].nunique())
    if settings.model_traits.is_mixed and settings.kinship not in ("auto", "none"):
        within_full_matrix("donors in a full kinship matrix", "Use --kinship auto.")
    if settings.genotype_pcs:
        within_full_matrix("donors in the full matrix of --genotype-pcs", "Give genotype PCs among the --covariates.")
    require_at_most(MOST_SAMPLES, by_type.size().max(), "samples of one cell type", "Aggregate by donor alone.")
    widths = {name: encoded_width(column) for table in tables if table is not None for name, column in table.items()}
    n_factors = settings.n_factors if isinstance(settings.n_factors, int) else 0
    widths |= {"--n-factors": n_factors, "--genotype-pcs": settings.genotype_pcs}
    fix = f"Use fewer; the most are from {max(widths, key=lambda name: widths[name])!r}."
    require_at_most(MOST_COVARIATES, sum(widths.values()), "covariates", fix)
