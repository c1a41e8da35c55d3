"""The GWAS as `coloc` needs it: with a known scale, and with effects and standard errors at our variants."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.commands.coloc.settings import ColocSettings
from cellqtl.commands.coloc.statistics import trait_sd
from cellqtl.errors import InputError
from cellqtl.io.sumstats.gwas_layouts import Gwas, open_gwas
from cellqtl.io.sumstats.gwas_matching import VariantsInGwas, match_gwas
from cellqtl.io.sumstats.matching import other_build_error

PRIOR_SD = 0.15
"""The prior standard deviation of a causal effect on a quantitative trait, in that trait's standard deviations."""
_PRIOR_SD_OF_LOG_ODDS = 0.2
_SD_OF_BALANCED_STUDY = 2.0
"""With as many cases as controls, log odds have the standard errors of a quantitative trait with this spread."""


@dataclass(frozen=True)
class AlignedGwas:
    """A GWAS at the variants of our eGenes."""

    variant_keys: pd.Index
    """Our variants, in the order in which `matched` numbers them."""
    matched: VariantsInGwas
    prior_sd: float
    """The prior standard deviation of a causal variant's effect, in the GWAS's units."""
    record: dict[str, object]


def open_gwas_on_build(path: Path, columns: Sequence[str], *, our_build: str | None) -> Gwas:
    """Read the GWAS's header and metadata, and refuse it if they name another genome build."""
    gwas = open_gwas(path, columns)
    if gwas.build and our_build and gwas.build != our_build:
        raise other_build_error(str(path), f"it is on {gwas.build}, and ours are on {our_build}")
    return gwas


def open_checked_gwas(settings: ColocSettings, *, our_build: str | None) -> Gwas:
    """Read the GWAS's header and metadata, and refuse another genome build or an unknown scale."""
    gwas = open_gwas_on_build(settings.gwas, settings.gwas_columns, our_build=our_build)
    gwas = replace(gwas, n=settings.gwas_n or gwas.n, trait=_type_of_trait(gwas, settings))
    needs_n = not gwas.has_effects or (gwas.trait == "quantitative" and not settings.gwas_sd)
    if needs_n and not gwas.n and "n" not in gwas.table.columns.by_role:
        raise _unknown_scale(gwas)
    return gwas


def align_gwas(gwas: Gwas, variants: pd.DataFrame, settings: ColocSettings, *, plink_codes: bool) -> AlignedGwas:
    """Read the whole GWAS, and keep what it says of `variants`, which come from `distinct_variants`."""
    matched = match_gwas(gwas.table, variants.reset_index(drop=True), plink_codes=plink_codes)
    effects = _complete_effects(matched.effects, variants["effect_allele_freq"].to_numpy(), gwas, settings)
    prior_sd, scale = _prior_sd(effects, gwas, settings)
    record: dict[str, object] = {"layout": gwas.table.columns.layout, "columns": gwas.table.columns.by_role}
    record |= {"build": gwas.build, "trait": gwas.trait, "prior_sd": prior_sd, "scale": scale}
    return AlignedGwas(variants.index, replace(matched, effects=effects), prior_sd, matched.counts | record)


def _type_of_trait(gwas: Gwas, settings: ColocSettings) -> str:
    """`binary` or `quantitative`, from the flags or else from the GWAS's columns."""
    given = "quantitative" if settings.gwas_sd else settings.gwas_trait
    if given != "auto":
        if gwas.trait and gwas.trait != given:
            raise InputError(
                f"The columns of {settings.gwas} are those of a {gwas.trait} trait, not a {given} one. Leave out "
                "--gwas-trait and --gwas-sd. A case-control study that was fitted by linear regression is quantitative."
            )
        return given
    if gwas.has_effects and not gwas.trait:
        raise InputError(
            f"{settings.gwas} does not show the scale of its effects, on which their prior depends. Give "
            "--gwas-trait binary if they are log odds or log hazards, or else --gwas-trait quantitative."
        )
    return gwas.trait or "quantitative"


def _unknown_scale(gwas: Gwas) -> InputError:
    fix = "Give --gwas-n"
    if gwas.has_effects:
        fix += ", or the trait's standard deviation with --gwas-sd (1 if it was standardised)"
    return InputError(f"{gwas.table.path} has no sample sizes, so the trait's scale is unknown. {fix}.")


def _complete_effects(
    effects: pd.DataFrame, our_frequencies: np.ndarray, gwas: Gwas, settings: ColocSettings
) -> pd.DataFrame:
    """Fill in the frequencies, sample sizes and standard errors that the GWAS lacks.

    Our donors' frequencies stand in for its own. A standard error is inversely proportional to the genotypes' spread.
    """
    frequency = effects["frequency"].where(effects["frequency"].between(0, 1, inclusive="neither"))
    frequency = frequency.fillna(pd.Series(our_frequencies[effects.index], effects.index))
    genotype_sd = np.sqrt(2 * frequency * (1 - frequency))
    # --gwas-n overrides the table's column.
    n = effects["n"].where((effects["n"] > 0) & (settings.gwas_n is None))
    n = n.fillna(gwas.n or n.dropna().median())
    beta, z = effects["beta"], effects["z"]
    if gwas.has_effects or effects["se"].notna().any():
        typical_se = (effects["se"] * genotype_sd).dropna().median() / genotype_sd
        se = effects["se"].fillna(typical_se)
        z = z.mask(effects["floored"], np.fmax(z, effects["effect_size"] / se))
    elif n.isna().all():
        raise _unknown_scale(gwas)
    else:
        sd = _SD_OF_BALANCED_STUDY if gwas.trait == "binary" else settings.gwas_sd or 1.0
        se = sd / (genotype_sd * np.sqrt(n))
        beta = beta * z * se  # without effects, `beta` held only the sign
    return effects.assign(frequency=frequency, beta=beta, se=se, z=z, n=n).dropna(subset="se")


def _prior_sd(effects: pd.DataFrame, gwas: Gwas, settings: ColocSettings) -> tuple[float, str]:
    """The prior standard deviation of an effect on the trait, and its scale in words."""
    if gwas.trait == "binary":
        return _PRIOR_SD_OF_LOG_ODDS, "in log odds"
    se, frequency, n = effects[["se", "frequency", "n"]].to_numpy(np.float64).T
    sd = settings.gwas_sd or trait_sd(se, frequency, n)
    if np.isnan(sd):
        raise _unknown_scale(gwas)
    source = "as given" if settings.gwas_sd else "estimated from the standard errors"
    return PRIOR_SD * sd, f"which is {PRIOR_SD} times the trait's own ({sd:.3g}, {source})"
