"""The settings of `run` and `map`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, PathOrData, Paths, PresetSettings, flag_of, option
from cellqtl.settings.correction import CorrectionSettings
from cellqtl.settings.factors import RecipeSettings
from cellqtl.settings.limits import LARGEST_WINDOW
from cellqtl.settings.models import MODELS, Model, ModelName
from cellqtl.settings.samples import PseudobulkSettings

_FactorCount = Literal["auto", "elbow", "be", "greedy"] | Annotated[int, Field(ge=0)]
_COUNT_HELP = "how many factors: a number, auto (the most power), elbow, be (Buja-Eyuboglu) or greedy (from a sweep)"
_MODEL_HELP = (
    "lmm is a linear mixed model of samples; nb models their summed counts; cell-lmm and zinb model single cells; "
    "lm, pearson and spearman take samples as independent"
)
CACHE_HELP = "where converted genotypes and summed cells are kept (default: $CELLQTL_CACHE, else ~/.cache/cellqtl)"


class MappingSettings(PresetSettings, RecipeSettings, CorrectionSettings):
    """What `run` and `map` share."""

    genotypes: Paths = option(
        Group.FILES, "PLINK 1, PLINK 2, VCF, BCF or BGEN: one file, or one per chromosome", min_length=1
    )
    genes: Path | None = option(
        Group.FILES, "gene positions, if the expression lacks them: GTF, GFF3, BED or a table", None
    )
    samples: Path | None = option(
        Group.FILES,
        "a table that matches names in the expression (`sample`; for run, the --donor values) to genotypes (`donor`)",
        None,
    )
    covariates: Path | None = option(Group.FILES, "covariates by sample or by donor, in rows or in columns", None)
    only_genes: list[str] | Path | None = option(
        Group.FILES, "test only these genes, one ID or symbol per line; all genes still go into the factors", None
    )

    model: ModelName = option(Group.MODEL, _MODEL_HELP, "lmm")
    zinb_part: Literal["mean", "zeros", "both"] = option(
        Group.MODEL, "what --model zinb tests: the counts' mean, the share of extra zeros, or both", "mean"
    )
    kinship: Literal["auto", "full", "ibd", "none"] | Path = option(
        Group.MODEL,
        "estimate kinship from standardised genotypes, as families and ancestry in a large study (auto) or for all "
        "pairs (full); estimate it by descent (ibd); read a matrix file; or take donors as unrelated (none)",
        "auto",
        metavar="auto|full|ibd|none|FILE",
        union_mode="left_to_right",
    )
    sampling: Literal["auto", "cells", "reads", "none"] = option(
        Group.MODEL, "model a sample's noise as 1/cells or 1/reads; auto takes reads if known, else cells", "auto"
    )
    test: Literal["t", "lrt"] = option(Group.MODEL, "REML and a t test, or LIMIX's likelihood-ratio test", "t")
    transform: Literal["rint", "none", "log1p-z", "limix"] = option(
        Group.MODEL, "the transform of each gene; rint is the rank-based inverse normal", "rint"
    )
    n_factors: _FactorCount = option(Group.FACTORS, _COUNT_HELP, 0, metavar="N|RULE")
    max_factors: int | None = option(
        Group.FACTORS, "the most factors that are tried (default: 150 PCs for auto, otherwise 50)", None, ge=1, le=300
    )
    factor_method: Literal["pca", "peer", "mofa", "mofa-dense", "ldvae"] = option(
        Group.FACTORS, "how factors are learnt; ldvae learns from single cells", "pca"
    )
    genotype_pcs: int = option(Group.MODEL, "how many genotype PCs to add as covariates", 0, ge=0)
    min_donors: int = option(Group.MODEL, "skip cell types with fewer donors than this", 10, ge=6)

    window: int = option(
        Group.VARIANTS, "test variants within this many bases of the gene", 1_000_000, ge=0, le=LARGEST_WINDOW
    )
    anchor: Literal["tss", "body"] = option(
        Group.VARIANTS, "measure the window from the TSS, or from the gene's ends", "tss"
    )
    maf: float = option(Group.VARIANTS, "drop variants with a lower minor allele frequency", 0.05, ge=0, le=0.5)
    hwe: float = option(Group.VARIANTS, "drop variants with a lower Hardy-Weinberg p; 0 keeps all", 1e-6, ge=0, le=1)
    call_rate: float = option(Group.VARIANTS, "drop variants called in a smaller share of donors", 0.9, ge=0, le=1)
    genotype_field: Literal["auto", "GT", "DS", "GP"] = option(
        Group.VARIANTS, "the VCF field to read; auto takes DS, else GP, else GT", "auto"
    )

    gene_test: Literal["distance", "min-p"] = option(
        Group.SIGNIFICANCE,
        "distance favours common variants near the TSS; min-p weighs all alike, as in FastQTL",
        "distance",
    )
    permutations: int = option(
        Group.SIGNIFICANCE,
        "permutations per gene; 0 uses Bonferroni's correction, which finds fewer eGenes",
        1000,
        le=100_000,
    )
    shuffle_donors: bool = option(Group.SIGNIFICANCE, "a negative control: give every donor another's genotypes", False)
    cache: Path | None = option(Group.RUNNING, CACHE_HELP, None, metavar="DIR")
    pairs: bool = option(Group.RUNNING, "write every tested pair", True)

    @classmethod
    def resolve(cls, **options: object) -> Self:
        """`--only-genes` is replaced by the genes in its file, so that shards and later analyses do not need that."""
        settings = super().resolve(**options)
        if (genes := settings.only_genes) is None:
            return settings
        if isinstance(genes, Path):
            from cellqtl.io.id_lists import read_id_list  # which loads numpy, and would slow --help

            genes = read_id_list(genes, "gene")
        if not genes:
            raise InputError("--only-genes is empty. Name a gene, or leave it out to test all.")
        return settings.model_copy(update={"only_genes": sorted(set(genes))})

    @model_validator(mode="before")
    @classmethod
    def _with_implied(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Fill in the settings that the model implies, unless they are given."""
        model = MODELS.get(str(given.get("model")))
        implied = model.implied_settings if model else {}
        return {name: value for name, value in implied.items() if name in cls.model_fields} | given

    def refuse_conflicts(self) -> None:
        if not self.model_traits.fits_phenotypes:
            self._refuse_what_the_model_lacks()
        if self.permutations < 100 and self.permutations != 0:
            raise InputError(f"--permutations is {self.permutations}; expected: 100 or more, or 0.")
        if self.permutations == 0 and self.n_factors == "greedy":
            raise InputError("A sweep, and so the greedy rule, needs permutations. Leave --permutations 0 out.")
        if self.zinb_part != "mean" and self.model_traits.response != "cell_counts":
            raise InputError(f"--zinb-part does not apply to --model {self.model}. Add --model zinb, or leave it out.")
        super().refuse_conflicts()
        needs_matrix = self.n_factors in ("elbow", "be") or self.recipe != "auto"
        if self.factor_method == "ldvae" and (needs_matrix or not self._has_cells):
            raise InputError("LDVAE learns from raw cells: it needs --cells, and takes no --recipe, elbow or be.")
        if self.cache and self.cache.resolve().is_relative_to(self.out.resolve()):
            raise InputError("--cache is inside --out, but holds individuals' genotypes. Choose a private folder.")

    def _refuse_what_the_model_lacks(self) -> None:
        """Refuse settings that the model cannot follow. Models of counts or of cells leave no choice in several."""
        model = f"--model {self.model}"
        if self.model_traits.fits_cells and not self._has_cells:
            raise InputError(f"{model} needs single cells. Use `cellqtl run`, or --model lmm or nb.")
        fixed = {"transform": "rint", "test": "t", "sampling": "auto", **self.model_traits.implied_settings}
        for name, value in fixed.items():
            if (given := getattr(self, name, value)) != value:
                flag = flag_of(name) if given is True else f"{flag_of(name)} {given}"
                source = f", which --preset {self.preset} may have set" if self.preset else ""
                raise InputError(f"{model} cannot be used with {flag}{source}. Leave that out, or use --model lmm.")
        if self.n_factors == "greedy":
            raise InputError(f"{model} has no sweep, and so no greedy rule. Use --model lmm, or --n-factors auto.")
        if not self.model_traits.has_sound_nominal_p and self.fdr_method in ("local", "cfdr"):
            raise InputError(
                f"--fdr-method {self.fdr_method} rests on nominal p-values, and those of {model} treat cells as "
                "independent. Choose storey, bh or bonferroni, without --reference."
            )

    _each_cell_type_alone: bool = False

    @property
    def _has_cells(self) -> bool:
        return getattr(self, "cells", None) is not None

    @property
    def has_cell_types(self) -> bool:
        """Whether a column names the cell types."""
        return getattr(self, "cell_type", None) is not None

    @property
    def joins_cell_types(self) -> bool:
        """Whether the run keeps its donors' scores, and analyses its cell types together if it maps several."""
        return self.has_cell_types and not self._each_cell_type_alone

    def with_each_cell_type_alone(self) -> Self:
        """A copy of these settings for a run whose joint tables nobody would read."""
        copy = self.model_copy()
        copy._each_cell_type_alone = True
        return copy

    @property
    def model_traits(self) -> Model:
        """What `--model` needs, implies and supports."""
        return MODELS[self.model]

    @property
    def uses_supported_scan(self) -> bool:
        """Whether nominal p-values go through `supported_scan`, which keeps them from resting on a few donors.

        The likelihood-ratio test and the models without a donor effect do not, so that they give other tools' values.
        """
        return self.model_traits.is_mixed and self.test == "t"

    @property
    def most_factors_tried(self) -> int:
        """`--max-factors`, or its default. That is larger for `auto` with PCA, where more factors cost little time."""
        return self.max_factors or (150 if self.n_factors == "auto" and self.factor_method == "pca" else 50)


class RunSettings(MappingSettings, PseudobulkSettings):
    """Map cis-eQTLs in every cell type, from cells and genotypes."""

    n_factors: _FactorCount = option(Group.FACTORS, _COUNT_HELP, "auto", metavar="N|RULE")
    ldvae_epochs: int = option(Group.FACTORS, "how many epochs LDVAE is trained for", 1000, ge=1)
    cells_per_donor: int | None = option(
        Group.CELLS, "draw at most this many cells of each donor in each cell type (default: use all)", None, ge=1
    )

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.cells_per_donor is not None and self.cells is None:
            raise InputError("--cells-per-donor needs single cells. Give --cells, or leave it out.")


class MapSettings(MappingSettings):
    """Map cis-eQTLs from a table of genes by samples."""

    phenotypes: PathOrData = option(Group.FILES, "genes by samples: a phenotype BED, or a matrix or h5ad with --genes")
    label: str = option(Group.FILES, "the cell type's name in the results", "all", metavar="NAME")


def class_of_settings(recorded: Mapping[str, object]) -> type[RunSettings] | type[MapSettings]:
    """The class for these options: that of `run` if they name cells, or else that of `map`."""
    return RunSettings if "cells" in recorded else MapSettings
