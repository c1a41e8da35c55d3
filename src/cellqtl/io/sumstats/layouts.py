"""Which column of a table of summary statistics plays which role."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.genes.positions import GENE_NAME
from cellqtl.io.table_layout import column_key

# The usual names of each role's column, the likeliest first.
TEXT_ROLES = {
    "gene": (
        *("gene_id", "phenotype_id", "feature_id", "molecular_trait_object_id", "molecular_trait_id"),
        *("gene", "ensembl_gene_id", "ensg"),
    ),
    "gene_name": GENE_NAME,
    "cell_type": ("cell_id", "cell_type"),
    "variant_id": ("variant_id", "variant", "snp_id", "snp", "snps", "marker_name", "marker_id", "rsid"),
    "rsid": ("rsid", "rs_id_dbSNP151_GRCh38p7", "rs_id_dbSNP147_GRCh37p13", "rs_id_dbSNP155_GRCh38p13"),
    "chrom": ("snp_chromosome", "snp_chr", "variant_chr", "chrom", "chr", "chromosome"),
    "effect_allele": (),
    "other_allele": (),
}
NUMBER_ROLES = {
    "pos": ("snp_position", "snp_pos", "variant_pos", "pos", "position", "bp", "base_pair_location"),
    "p": ("p_nominal", "pval_nominal", "nominal_p", "nom_pval", "p_value", "pval", "p"),
    "neg_log10_p": ("neg_log10_p", "neg_log_10_p_value", "nlog10p", "mlog10p", "mlogp", "log10p"),
    "p_gene": ("p_gene", "pval_beta", "p_beta", "empirical_feature_p_value", "adj_beta_pval"),
    "beta": ("beta", "slope", "effect_size", "effect"),
    "se": ("se", "slope_se", "beta_se", "standard_error", "stderr"),
    "z": ("z", "z_score"),
    "direction": ("spearmans_rho", "rho", "t_stat"),
    "frequency": ("af",),
    "tss": ("tss",),
    "tss_distance": ("tss_distance", "start_distance"),
    "round": ("round",),
}
ROLES = TEXT_ROLES | NUMBER_ROLES
EFFECT_ROLES = ("beta", "odds_ratio")
_ALLELES = (
    ("effect_allele", "other_allele"),
    ("assessed_allele", "other_allele"),
    ("effect_allele", "non_effect_allele"),
    ("ea", "nea"),
    ("ea", "oa"),
    ("alt", "ref"),
    ("a2", "a1"),
    ("allele2", "allele1"),
)
_UNORDERED = ("a2", "allele2", "allele1", "a1")  # programs disagree on which of these carries the effect
_SIGNATURES = {
    "Metasoft": ("rsid", "pvalue_fe", "pvalue_re2"),
    "cellqtl": ("cell_type", "gene_id", "effect_allele", "p_nominal"),
    "eQTL Catalogue": ("molecular_trait_id", "variant", "pvalue"),
    "eQTLGen": ("snp_pos", "assessed_allele", "zscore"),
    "OneK1K": ("a2_freq_onek1k", "spearmans_rho"),
    "SAIGE": ("allele1", "allele2", "af_allele2"),
    "PLINK 2": ("id", "a1", "obs_ct"),
    "limix_qtl": ("feature_id", "snp_id", "p_value"),
    "tensorQTL": ("phenotype_id", "variant_id", "pval_nominal"),
    "GTEx": ("gene_id", "variant_id", "pval_nominal"),
}
KNOWN_COLUMNS = [name for names in (*ROLES.values(), *_SIGNATURES.values()) for name in names]


@dataclass(frozen=True)
class Columns:
    layout: str
    by_role: dict[str, str]
    signed: bool
    """Whether effects can be tied to an allele."""
    numeric: Collection[str] = tuple(NUMBER_ROLES)
    flag: str = "--reference-columns"
    """The option that names a role's column."""

    @property
    def has_variants(self) -> bool:
        return not self.by_role.keys().isdisjoint(("variant_id", "rsid", "pos"))

    @property
    def has_effects(self) -> bool:
        """Not if there are only z-scores."""
        return not self.by_role.keys().isdisjoint(EFFECT_ROLES)


def parse_roles(
    assignments: Sequence[str], flag: str = "--reference-columns", roles: Collection[str] = tuple(ROLES)
) -> dict[str, str]:
    """Columns by role, from words such as `p=PVAL`."""
    named = {}
    for assignment in assignments:
        role, _, column = assignment.partition("=")
        if not column:
            raise InputError(f"{flag} has {assignment!r}. Write ROLE=COLUMN, such as p=PVAL.")
        role = {"gene_id": "gene", "variant": "variant_id"}.get(role, role)
        if role not in roles:
            raise missing_name(role, "role", flag, roles)
        named[role] = column
    return named


def first_column(header: Sequence[str], *names: str) -> str | None:
    """The header's spelling of the first of these names that it has."""
    spelled = {column_key(name): name for name in reversed(header)}
    return next((spelled[key] for key in map(column_key, names) if key in spelled), None)


def named_columns(header: Sequence[str], path: Path, named: Mapping[str, str]) -> dict[str, str]:
    chosen = {}
    for role, name in named.items():
        if (column := name if name in header else first_column(header, name)) is None:
            raise missing_name(name, "column", str(path), header)
        chosen[role] = column
    return chosen


def require_distinct(by_role: Mapping[str, str], header: Sequence[str], path: Path) -> None:
    if repeated := [name for name in by_role.values() if header.count(name) > 1]:
        raise InputError(f"{path} has several columns named {repeated[0]!r}. Keep one.")


def find_columns(header: Sequence[str], path: Path, named: Mapping[str, str], *, metasoft: str = "re2") -> Columns:
    """The roles of a header's columns. Those in `named` override the usual names."""
    first = partial(first_column, header)
    layout = next((name for name, signature in _SIGNATURES.items() if all(map(first, signature))), "table")
    chosen = named_columns(header, path, named)
    found = {role: first(*names) for role, names in ROLES.items()}
    if found["gene"] != first("gene"):
        found["gene_name"] = found["gene_name"] or first("gene")
    found["gene"] = found["gene"] or found["gene_name"]
    if layout == "Metasoft":
        effects = "fe" if metasoft == "fe" else "re"  # RE2 is a test without an estimate of its own
        found = {"p": first(f"pvalue_{metasoft}"), "beta": first(f"beta_{effects}"), "se": first(f"std_{effects}")}
        found |= dict.fromkeys(("gene", "variant_id"), first("rsid"))
    if layout == "PLINK 2":
        found |= {"variant_id": first("id"), "term": first("test")}
    if "neg_log10_p" in chosen:
        found["p"] = None

    pairs = [(first(effect), first(other)) for effect, other in _ALLELES]
    if effect := chosen.get("effect_allele"):
        other = next((a if b == effect else b for a, b in pairs if effect in (a, b)), None)
    elif other := chosen.get("other_allele"):
        effect = next((a if b == other else b for a, b in pairs if other in (a, b)), None)
    elif layout == "PLINK 2" or (first("a1") and first("alt") and not first("effect_allele")):
        effect, other = first("a1"), first("omitted", "ax")  # PLINK 2 tests A1, which may be REF or ALT
    else:
        listed = [pair for pair in pairs if pair[0]]
        effect, other = next((pair for pair in listed if pair[0] == listed[0][0] and pair[1]), None) or (
            listed[0] if listed else (first("a1"), None)
        )
    unordered = column_key(effect or "") in _UNORDERED and not (
        layout in ("OneK1K", "SAIGE", "PLINK 2") or first("alt")
    )
    signed = not unordered or "effect_allele" in chosen or "other_allele" in chosen
    found |= {"effect_allele": effect, "other_allele": other}
    by_role = {role: name for role, name in found.items() if name and name not in chosen.values()} | chosen
    if by_role.keys().isdisjoint(("p", "neg_log10_p", "z", "p_gene")) and not {"beta", "se"} <= by_role.keys():
        raise no_column("p", "p-values", path, header)
    require_distinct(by_role, header, path)
    return Columns(layout, by_role, signed)


def no_column(
    role: str, content: str, path: Path, header: Sequence[str], flag: str = "--reference-columns"
) -> InputError:
    return InputError(
        f"{path} has no column of {content} among {examples(header, 30)}. Name it with {flag} {role}=COLUMN."
    )
