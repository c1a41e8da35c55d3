"""The settings of `simulate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveFloat, PositiveInt

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, Paths, WorkSettings, flag_of, option
from cellqtl.settings.limits import MOST_AXES, MOST_LEVELS

_ABOUT_DRAWN_CELLS = (
    *("like", "n_donors", "n_genes", "cells_per_sample", "cell_types", "donors_per_run", "repeated_share", "depth"),
    *("run_sd", "hidden_factors", "hidden_sd", "type_correlation", "bulk_donors", "states", "conditions"),
)


def _number_or_shares(value: object) -> object:
    """Read --cell-types: a single whole number is how many there are. Shares are a list, or one word such as 3:1."""
    if isinstance(value, str) and ":" in value:
        return value.split(":")
    return value[0] if isinstance(value, list) and len(value) == 1 and str(value[0]).isdecimal() else value


def _preset(group: Group, description: str, **rules: Any) -> Any:
    """An option whose default depends on --technology."""
    return option(group, f"{description} (default: the technology's)", None, **rules)


class SimulateSettings(WorkSettings):
    """Simulate a study with known eQTLs, or plant them in real cells."""

    like: Paths = option(
        Group.FILES, "real cells, from which the design and the distribution of counts are estimated", []
    )
    thin: Paths = option(Group.FILES, "real cells, in which eQTLs are planted by removing counts", [])
    genotypes: Paths = option(Group.FILES, "real genotypes (default: simulate them)", [])
    genes: Path | None = option(Group.FILES, "a real annotation (default: place genes at random)", None)

    donor: str | None = option(Group.CELLS, "the real cells' column that names the donor", None, metavar="COLUMN")
    run: str | None = option(Group.CELLS, "the real cells' column that names the run", None, metavar="COLUMN")
    cell_type: str | None = option(Group.CELLS, "the real cells' column of cell types", None, metavar="COLUMN")
    layer: str | None = option(Group.CELLS, "where the real counts are (default: look for them)", None, metavar="NAME")

    technology: Literal["10x", "smart-seq2", "demo"] = option(Group.CELLS, "the preset", "10x")
    n_donors: int | None = _preset(Group.CELLS, "donors with cells", ge=2)
    n_genes: int | None = _preset(Group.CELLS, "genes", ge=1)
    cells_per_sample: float | None = _preset(Group.CELLS, "mean cells of a donor in a run, of all types", gt=0)
    cell_types: Annotated[PositiveInt | list[PositiveFloat] | None, BeforeValidator(_number_or_shares)] = _preset(
        Group.CELLS, "a number of equally common cell types, or their shares", several=True
    )
    donors_per_run: int | None = _preset(Group.CELLS, "donors in a pool", ge=1)
    repeated_share: float | None = _preset(Group.CELLS, "share of donors who are in two runs", ge=0, le=1)
    depth: float | None = option(Group.CELLS, "multiply every gene's mean count by this", None, gt=0, le=1000)
    bulk: Literal["none", "matched", "independent"] = option(
        Group.CELLS, "add a bulk study, of the same donors or of others", "none"
    )
    bulk_donors: int | None = option(Group.CELLS, "donors of the bulk study (default: --n-donors)", None, ge=2)
    states: int | None = option(
        Group.CELLS, "axes of a cell state, in obsm as X_state; the first is also pseudotime", None, ge=1, le=MOST_AXES
    )
    conditions: int | None = option(
        Group.CELLS, "levels of a condition, from a control to a full response", None, ge=2, le=MOST_LEVELS
    )

    slope_sd: float | None = _preset(Group.FACTORS, "SD of donors' own responses to a state or condition", ge=0, le=1)
    run_sd: float | None = _preset(Group.FACTORS, "SD of a run's effect on a log mean", ge=0, le=2)
    hidden_factors: int | None = _preset(Group.FACTORS, "hidden factors of samples", ge=0)
    hidden_sd: float | None = _preset(Group.FACTORS, "SD of their joint effect on a log mean", ge=0, le=2)
    type_correlation: float | None = _preset(Group.FACTORS, "correlation of donor effects in cell types", ge=0, le=1)

    n_chromosomes: int | None = _preset(Group.VARIANTS, "simulated chromosomes", ge=1, le=22)
    variants_per_mb: int | None = _preset(Group.VARIANTS, "simulated variants in a megabase", ge=1, le=100_000)
    egene_share: float | None = _preset(Group.VARIANTS, "share of genes with an eQTL", ge=0, le=1)
    specific_share: float | None = _preset(Group.VARIANTS, "share of eQTLs that act in one cell type", ge=0, le=1)
    lineages: int | None = option(
        Group.VARIANTS, "lineages, into which the cell types are divided in order", None, ge=2
    )
    lineage_share: float | None = option(Group.VARIANTS, "share of eQTLs that act in one lineage", None, ge=0, le=1)
    effect_sd: float | None = option(
        Group.VARIANTS, "SD of the log of an eQTL's size between cell types", None, ge=0, le=1
    )
    opposite_share: float | None = option(
        Group.VARIANTS, "share of the eQTLs of several cell types that have the opposite sign in some", None, ge=0, le=1
    )
    distinct_share: float | None = option(
        Group.VARIANTS,
        "share of the eQTLs of several cell types that have another causal variant in some",
        None,
        ge=0,
        le=1,
    )
    dynamic_share: float | None = _preset(
        Group.VARIANTS, "share of eQTLs that change with a state or the condition", ge=0, le=1
    )
    transient_share: float | None = option(
        Group.VARIANTS, "share of those along a state that peak in mid-course", None, ge=0, le=1
    )
    mean_effect: float | None = _preset(Group.VARIANTS, "mean natural-log fold change for one allele", gt=0, le=2)
    eqtl_distances: Literal["realistic", "uniform"] = option(
        Group.VARIANTS, "causal variants lie mostly near the TSS, or anywhere around the gene's middle", "realistic"
    )
    eqtl_window: int | None = option(
        Group.VARIANTS, "their greatest distance (default: 1000000 if realistic, 100000 if uniform)", None, ge=1
    )
    seed: int = option(Group.RUNNING, "the seed of all random draws", 0, ge=0)

    def refuse_conflicts(self) -> None:
        has_real_cells = bool(self.like or self.thin)
        if has_real_cells and not self.donor:
            raise InputError("--like and --thin need --donor, the cells' column that names the donor.")
        if self.thin and self.bulk != "none":
            raise InputError("--thin cannot make a bulk study. Leave --bulk out, or use --like.")
        without_effect = {
            "with --thin, which keeps the real cells": _ABOUT_DRAWN_CELLS if self.thin else (),
            "with --thin, which plants one effect a gene": ("effect_sd", "opposite_share", "distinct_share")
            if self.thin
            else (),
            "without --lineage-share": () if self.lineage_share else ("lineages",),
            "without --like or --thin": () if has_real_cells else ("donor", "run", "cell_type", "layer"),
            "without --states": () if self.states else ("transient_share",),
            "without --states or --conditions": () if self.states or self.conditions else ("dynamic_share", "slope_sd"),
            "without --bulk": ("bulk_donors",) if self.bulk == "none" else (),
            "with --genotypes": ("variants_per_mb", "n_chromosomes") if self.genotypes else (),
            "with --genes": ("n_chromosomes",) if self.genes else (),
        }
        for reason, names in without_effect.items():
            for name in names:
                if getattr(self, name) not in (None, []):
                    raise InputError(f"{flag_of(name)} has no effect {reason}. Leave it out.")
