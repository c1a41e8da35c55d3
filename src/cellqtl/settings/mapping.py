"""The settings of the commands that lead from cells to eGenes."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cellqtl.errors import InputError
from cellqtl.settings.base import (
    Group,
    PathOrData,
    PresetSettings,
    as_list,
    flag_of,
    option,
)
from cellqtl.settings.correction import CorrectionSettings
from cellqtl.settings.factors import RecipeSettings
from cellqtl.settings.limits import LARGEST_WINDOW
from cellqtl.settings.models import MODELS, Model, ModelName
from cellqtl.settings.samples import PseudobulkSettings

_FactorCount = Literal["auto", "elbow", "be", "greedy"] | Annotated[int, Field(ge=0)]
_COUNT_HELP = "how many: a number, auto (the most power), elbow, be (Buja-Eyuboglu) or greedy (from a sweep)"
_MODEL_HELP = "lmm, or nb on summed counts; cell-lmm or zinb on cells; lm, pearson or spearman without a donor effect"
CACHE_HELP = "where converted genotypes are kept (default: $CELLQTL_CACHE, else ~/.cache/cellqtl)"


class MappingSettings(PresetSettings, RecipeSettings, CorrectionSettings):
    """What `run` and `map` share."""

    genotypes: Annotated[list[Path], BeforeValidator(as_list)] = option(
        Group.FILES, "PLINK 1, PLINK 2, VCF, BCF or BGEN: one file, or one per chromosome", min_length=1
    )
    genes: Path | None = option(
        Group.FILES, "gene positions, if the expression lacks them: GTF, GFF3, BED or a table", None
    )
    samples: Path | None = option(
        Group.FILES,
        "a table from the expression's names (`sample`; for run, the --donor values) to the genotypes' (`donor`)",
        None,
    )
    covariates: Path | None = option(Group.FILES, "a table of covariates by sample or by donor, either way round", None)
    only_genes: list[str] | Path | None = option(
        Group.FILES, "test only these genes, an ID or symbol a line; all genes still shape the model", None
    )

    model: ModelName = option(Group.MODEL, _MODEL_HELP, "lmm")
    zinb_part: Literal["mean", "zeros", "both"] = option(
        Group.MODEL, "what --model zinb tests: the counts' mean, the share of extra zeros, or both", "mean"
    )
    kinship: Literal["auto", "ibd", "none"] | Path = option(
        Group.MODEL,
        "from the genotypes (auto is standardised, ibd by descent), none (a donor effect only), or a matrix file",
        "auto",
        metavar="auto|ibd|none|FILE",
        union_mode="left_to_right",
    )
    sampling: Literal["auto", "cells", "reads", "none"] = option(
        Group.MODEL, "the 1/n random effect; auto takes reads if known, else cells", "auto"
    )
    test: Literal["t", "lrt"] = option(Group.MODEL, "REML and a t test, or LIMIX's likelihood-ratio test", "t")
    transform: Literal["rint", "none", "log1p-z", "limix"] = option(Group.MODEL, "applied to each gene", "rint")
    n_factors: _FactorCount = option(Group.FACTORS, _COUNT_HELP, 0, metavar="N|RULE")
    max_factors: int | None = option(
        Group.FACTORS, "the most that are tried (default: 150 PCs for auto, otherwise 50)", None, ge=1, le=300
    )
    factor_method: Literal["pca", "peer", "mofa", "mofa-dense", "ldvae"] = option(
        Group.FACTORS, "the method; ldvae works on cells", "pca"
    )
    genotype_pcs: int = option(Group.MODEL, "genotype PCs to add as covariates", 0, ge=0)
    min_donors: int = option(Group.MODEL, "the fewest donors with which a cell type is mapped", 10, ge=6)

    window: int = option(Group.VARIANTS, "bases each way from the anchor", 1_000_000, ge=0, le=LARGEST_WINDOW)
    anchor: Literal["tss", "body"] = option(Group.VARIANTS, "what the window is around", "tss")
    maf: float = option(Group.VARIANTS, "the least minor allele frequency", 0.05, ge=0, le=0.5)
    hwe: float = option(Group.VARIANTS, "the least Hardy-Weinberg p-value; 0 turns the test off", 1e-6, ge=0, le=1)
    call_rate: float = option(Group.VARIANTS, "the least share of donors with a call", 0.9, ge=0, le=1)
    genotype_field: Literal["auto", "GT", "DS", "GP"] = option(
        Group.VARIANTS, "the VCF field to read; auto takes DS, else GP, else GT", "auto"
    )

    gene_test: Literal["distance", "min-p"] = option(
        Group.SIGNIFICANCE, "weigh common variants near the TSS more, or all alike as FastQTL does", "distance"
    )
    permutations: int = option(
        Group.SIGNIFICANCE,
        "permutations per gene; 0 takes Bonferroni's bound, which finds fewer eGenes",
        1000,
        le=100_000,
    )
    shuffle_donors: bool = option(Group.SIGNIFICANCE, "a negative control: give every donor another's genotypes", False)
    cache: Path | None = option(Group.RUNNING, CACHE_HELP, None, metavar="DIR")
    pairs: bool = option(Group.RUNNING, "write every tested pair", True)

    @classmethod
    def resolve(cls, **options: object) -> Self:
        """The genes themselves are recorded, so that shards and later analyses do not need their file."""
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
        on_a_matrix = getattr(self, "cells", None) is None or self.n_factors in ("elbow", "be") or self.recipe != "auto"
        if self.factor_method == "ldvae" and on_a_matrix:
            raise InputError("LDVAE learns from raw cells: it needs --cells, and takes no --recipe, elbow or be.")
        if self.cache and self.cache.resolve().is_relative_to(self.out.resolve()):
            raise InputError("--cache is inside --out, but holds individuals' genotypes. Choose a private folder.")

    def _refuse_what_the_model_lacks(self) -> None:
        model = f"--model {self.model}"
        if self.model_traits.fits_cells and getattr(self, "cells", None) is None:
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

    @property
    def model_traits(self) -> Model:
        return MODELS[self.model]

    @property
    def most_factors_tried(self) -> int:
        """More components cost `auto` next to nothing; the other methods and a sweep pay for each."""
        return self.max_factors or (150 if self.n_factors == "auto" and self.factor_method == "pca" else 50)


class RunSettings(MappingSettings, PseudobulkSettings):
    """Map cis-eQTLs in every cell type, from cells and genotypes."""

    n_factors: _FactorCount = option(Group.FACTORS, _COUNT_HELP, "auto", metavar="N|RULE")
    ldvae_epochs: int = option(Group.FACTORS, "the epochs for which LDVAE is trained", 1000, ge=1)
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
    label: str = option(Group.FILES, "the name to write as cell_type", "all", metavar="NAME")
