"""The columns of a GWAS table, and what they and its metadata file say about the study."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from cellqtl.io.sumstats import layouts
from cellqtl.io.sumstats.layouts import Columns, no_column_error
from cellqtl.io.sumstats.stream import SummaryTable, numbers, read_header
from cellqtl.io.table_layout import first_column
from cellqtl.io.text import open_text

FLAG = "--gwas-columns"
_TEXT = {
    "variant_id": ("variant_id", "id", *layouts.TEXT_ROLES["variant_id"]),
    "rsid": ("rsid", "rsids", "rs"),
    "chrom": layouts.TEXT_ROLES["chrom"],
    "effect_allele": ("effect_allele", "ea", "a1", "allele1", "alt"),
    "other_allele": ("other_allele", "non_effect_allele", "nea", "oa", "omitted", "ax", "allele0", "a2", "allele2"),
    "ref": ("ref",),
    "alt": ("alt",),
    "test": ("test",),
}
_NUMBERS = {
    "pos": (*layouts.NUMBER_ROLES["pos"], "genpos", "ps"),  # BOLT-LMM's GENPOS, which is in morgans, comes beside BP
    "beta": (*layouts.NUMBER_ROLES["beta"], "log_or"),
    "odds_ratio": ("odds_ratio", "or", "hazard_ratio"),
    "se": (*layouts.NUMBER_ROLES["se"], "log_or_se", "sebeta"),
    "z": ("z", "z_score", "z_stat"),
    "p": (*layouts.NUMBER_ROLES["p"], "p_wald"),
    "neg_log10_p": layouts.NUMBER_ROLES["neg_log10_p"],
    "frequency": (
        *("effect_allele_frequency", "a1_freq", "af_allele2", "af1", "freq1"),
        *("eaf", "af", "af_alt", "freq", "frq", "maf"),
    ),
    "n": ("n", "obs_ct", "n_eff", "weight", "n_total", "total_sample_size", "n_complete_samples"),
}
_SIGNATURES = {
    "GWAS-SSF": ("base_pair_location", "effect_allele"),
    "REGENIE": ("genpos", "allele0", "allele1", "log10p"),
    "PLINK 2": ("id", "a1", "obs_ct"),
    "PLINK 1": ("snp", "bp", "nmiss"),
    "PLINK 1 --assoc": ("snp", "bp", "a1", "f_a", "f_u"),
    "SAIGE": ("allele1", "allele2", "af_allele2"),
    "fastGWA": ("snp", "a1", "a2", "af1"),
    "BOLT-LMM": ("allele1", "allele0", "p_bolt_lmm_inf"),
    "METAL": ("marker_name", "allele1", "allele2", "direction"),
    "GEMMA": ("ps", "allele1", "allele0", "p_wald"),
}
_WITHOUT_SADDLEPOINT = ("p.value.NA", "P_noSPA")  # SAIGE and fastGWA write these for binary traits only
_ASSEMBLIES = {"hg18": "NCBI36", "hg19": "GRCh37", "hg38": "GRCh38"}


@dataclass(frozen=True)
class Gwas:
    """A GWAS table, with what its header and its metadata say about the study."""

    table: SummaryTable
    metadata: Path | None
    """The GWAS-SSF file `NAME-meta.yaml` beside the table."""
    build: str | None
    trait: str | None
    """`binary` or `quantitative`, where the files leave no doubt."""
    n: int | None
    """The sample size in the metadata."""

    @property
    def has_effects(self) -> bool:
        """Whether there are effect sizes, and not only z-scores."""
        return self.table.columns.has_effects


def open_gwas(path: Path, assignments: Sequence[str] = ()) -> Gwas:
    """Read the header and the metadata. `assignments` are the words of --gwas-columns, such as `p=PVAL`."""
    files, header, layout = read_header(path)
    table_names = (path.name, path.name.removesuffix(".gz"), f"{path.name}.gz")
    metadata = next(filter(Path.is_file, (path.with_name(f"{name}-meta.yaml") for name in table_names)), None)
    text = ""
    if metadata:
        with open_text(metadata) as file:
            text = file.read()
    zero_based = bool(_stated(text, "coordinate_system", "0-based"))
    table = SummaryTable(path, files, header, _find_columns(header, path, assignments), layout, zero_based)
    table = _without_empty_effects(table)
    assembly = _stated(text, "genome_assembly", r"GRCh3[78]|NCBI36|hg\d\d")
    build = _ASSEMBLIES.get(assembly[0], assembly[0]) if assembly else table.declared_build()
    trait = None
    roles = table.columns.by_role
    if ("odds_ratio" in roles and "beta" not in roles) or first_column(header, *_WITHOUT_SADDLEPOINT):
        trait = "binary"
    elif table.columns.layout.startswith("PLINK") and first_column(header, "t_stat", "r2"):
        trait = "quantitative"  # other tables with BETA may hold log odds, even PLINK 1's after `--logistic beta`
    elif not table.columns.has_effects and _stated(text, "case_control_study", "[Tt]rue"):
        trait = "binary"  # with effects it would be in doubt, as they may be from linear regression
    n_samples = sum(map(int, _stated(text, "sample_size", r"\d+")))  # summed over the cohorts
    return Gwas(table, metadata, build, trait, n_samples or None)


def _without_empty_effects(table: SummaryTable) -> SummaryTable:
    """The table without its columns of effects if they are NA throughout, as in GWAS-SSF files of z-scores alone."""
    roles = table.columns.by_role
    effect_roles = roles.keys() & set(layouts.EFFECT_ROLES)
    if "z" not in roles or not effect_roles:
        return table
    if any(not np.isnan(numbers(batch[role])).all() for batch in table.batches() for role in effect_roles):
        return table
    kept = {role: name for role, name in roles.items() if role not in effect_roles}
    return replace(table, columns=replace(table.columns, by_role=kept))


def _stated(metadata: str, field: str, value: str) -> list[str]:
    """The values of a field of GWAS-SSF's YAML file that fit a pattern. Its drafts wrote genomeAssembly."""
    return re.findall(rf"(?m)^[ -]*(?i:{field.replace('_', '_?')}): *['\"]?({value})", metadata)


def _find_columns(header: Sequence[str], path: Path, assignments: Sequence[str]) -> Columns:
    """The roles of a GWAS table's columns. The user's `assignments` override the usual names."""
    column = partial(first_column, header)
    usual_names = _TEXT | _NUMBERS
    chosen = layouts.named_columns(header, path, layouts.parse_roles(assignments, FLAG, usual_names))
    layout = layouts.layout_of(header, _SIGNATURES)
    usual = {role: column(*names) for role, names in usual_names.items()}
    if not (usual["beta"] or usual["odds_ratio"] or column("a")):
        usual["beta"] = column("b")  # GCTA's effect; elsewhere B is the second allele
    if layout == "SAIGE":
        usual |= {"effect_allele": column("allele2"), "other_allele": column("allele1")}
    if layout.startswith("PLINK"):
        usual["n"] = usual["n"] or column("nmiss")  # GEMMA's n_miss is the opposite
    if layout.startswith("PLINK") or not (usual["se"] or "se" in chosen):
        # Beside a standard error these are not needed, and in SAIGE and fastGWA-GLMM they are scores, not z-scores.
        usual["z"] = usual["z"] or column("t_stat", "stat", "t")
    if "effect_allele" in chosen and chosen["effect_allele"] == usual["other_allele"]:
        usual["other_allele"] = usual["effect_allele"]
    for role, rival in (("odds_ratio", "beta"), ("beta", "odds_ratio"), ("p", "neg_log10_p"), ("neg_log10_p", "p")):
        if role in chosen:
            usual[rival] = None
    by_role = {
        role: name for role, name in usual.items() if name and (role in ("ref", "alt") or name not in chosen.values())
    } | chosen
    layouts.require_distinct(by_role, header, path)
    for content, roles in {
        "effects, odds ratios or z-scores": ("beta", "odds_ratio", "z"),
        "standard errors, test statistics or p-values": ("se", "z", "p", "neg_log10_p"),
        "positions or variant IDs": ("pos", "variant_id", "rsid"),
    }.items():
        if by_role.keys().isdisjoint(roles):
            raise no_column_error(roles[0], content, path, header, FLAG)
    if "pos" in by_role and "chrom" not in by_role:
        raise no_column_error("chrom", "chromosomes", path, header, FLAG)
    effect = by_role.get("effect_allele")
    # Programs disagree on which of two numbered alleles carries the effect.
    is_known = layout != "table" or "effect_allele" in chosen or effect not in (column("a1"), column("allele1"))
    return Columns(layout, by_role, signed=bool(effect) and is_known, numeric=tuple(_NUMBERS), flag=FLAG)
