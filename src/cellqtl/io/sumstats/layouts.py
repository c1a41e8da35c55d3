"""Which column of a table of summary statistics plays which role."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.io.genes.positions import GENE_NAME
from cellqtl.io.table_layout import column_key, first_column

REFERENCE_FLAG = "--reference-columns"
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
_ALLELES = (  # the effect allele and the other one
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
# A table is in the first of these layouts whose columns it has.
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
    """What the columns of a table of summary statistics hold."""

    layout: str
    """The program that wrote the table, or `table` if it is unknown."""
    by_role: dict[str, str]
    """The header's name for each role, such as `p` or `beta`, that the table fills."""
    signed: bool
    """Whether effects can be tied to an allele."""
    numeric: Collection[str] = tuple(NUMBER_ROLES)
    """The roles that are read as numbers."""
    flag: str = REFERENCE_FLAG
    """The option that names a role's column."""

    @property
    def has_variants(self) -> bool:
        """Whether rows name a variant, by ID or by position."""
        return not self.by_role.keys().isdisjoint(("variant_id", "rsid", "pos"))

    @property
    def has_effects(self) -> bool:
        """Whether there are effect sizes, and not only z-scores."""
        return not self.by_role.keys().isdisjoint(EFFECT_ROLES)


def parse_roles(
    assignments: Sequence[str], flag: str = REFERENCE_FLAG, roles: Collection[str] = tuple(ROLES)
) -> dict[str, str]:
    """Column names by role, from the words given to `flag`, such as `p=PVAL`."""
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


def named_columns(header: Sequence[str], path: Path, named: Mapping[str, str]) -> dict[str, str]:
    """The header's spelling of each column that the user named for a role."""
    chosen = {}
    for role, name in named.items():
        if (column := name if name in header else first_column(header, name)) is None:
            raise missing_name(name, "column", str(path), header)
        chosen[role] = column
    return chosen


def require_distinct(by_role: Mapping[str, str], header: Sequence[str], path: Path) -> None:
    """Refuse a header in which a column that is needed occurs twice."""
    if repeated := [name for name in by_role.values() if header.count(name) > 1]:
        raise InputError(f"{path} has several columns named {repeated[0]!r}. Keep one.")


def layout_of(header: Sequence[str], signatures: Mapping[str, Sequence[str]]) -> str:
    """The first layout whose signature columns are all in the header, or else `table`."""
    keys = set(map(column_key, header))
    return next((layout for layout, names in signatures.items() if keys.issuperset(map(column_key, names))), "table")


def find_columns(header: Sequence[str], path: Path, named: Mapping[str, str], *, metasoft: str = "re2") -> Columns:
    """The roles of the columns of a table of eQTL results. Those in `named` override the usual names.

    `metasoft` chooses among the tests in a Metasoft file: `fe`, `re` or `re2`.
    """
    column = partial(first_column, header)
    layout = layout_of(header, _SIGNATURES)
    chosen = named_columns(header, path, named)
    usual = {role: column(*names) for role, names in ROLES.items()}
    if usual["gene"] != column("gene"):  # beside a column of IDs, `gene` holds symbols
        usual["gene_name"] = usual["gene_name"] or column("gene")
    usual["gene"] = usual["gene"] or usual["gene_name"]
    if layout == "Metasoft":
        model = "fe" if metasoft == "fe" else "re"  # RE2 is a test without an estimate of its own
        usual = {"p": column(f"pvalue_{metasoft}"), "beta": column(f"beta_{model}"), "se": column(f"std_{model}")}
        usual |= dict.fromkeys(("gene", "variant_id"), column("rsid"))
    if layout == "PLINK 2":
        usual |= {"variant_id": column("id"), "term": column("test")}
    if "neg_log10_p" in chosen:
        usual["p"] = None
    usual["effect_allele"], usual["other_allele"] = _allele_columns(header, layout, chosen)

    by_role = {role: name for role, name in usual.items() if name and name not in chosen.values()} | chosen
    if by_role.keys().isdisjoint(("p", "neg_log10_p", "z", "p_gene")) and not {"beta", "se"} <= by_role.keys():
        raise no_column_error("p", "p-values", path, header)
    require_distinct(by_role, header, path)
    is_order_known = layout in ("OneK1K", "SAIGE", "PLINK 2") or column("alt") is not None
    is_order_given = "effect_allele" in chosen or "other_allele" in chosen
    signed = column_key(usual["effect_allele"] or "") not in _UNORDERED or is_order_known or is_order_given
    return Columns(layout, by_role, signed)


def _allele_columns(header: Sequence[str], layout: str, chosen: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The columns of the effect allele and of the other one. If the user named one, the other is its usual partner."""
    column = partial(first_column, header)
    pairs = [(column(effect), column(other)) for effect, other in _ALLELES]

    def partner(name: str) -> str | None:
        return next((first if second == name else second for first, second in pairs if name in (first, second)), None)

    if "effect_allele" in chosen:
        return chosen["effect_allele"], partner(chosen["effect_allele"])
    if "other_allele" in chosen:
        return partner(chosen["other_allele"]), chosen["other_allele"]
    if layout == "PLINK 2" or (column("a1") and column("alt") and not column("effect_allele")):
        return column("a1"), column("omitted", "ax")  # PLINK 2 tests A1, which may be REF or ALT
    effect = next((first for first, _ in pairs if first), column("a1"))
    return effect, next((second for first, second in pairs if effect and first == effect and second), None)


def no_column_error(
    role: str, content: str, path: Path, header: Sequence[str], flag: str = REFERENCE_FLAG
) -> InputError:
    """The error for a role that no column fills. `content` says in words what the column would hold."""
    return InputError(
        f"{path} has no column of {content} among {examples(header, 30)}. Name it with {flag} {role}=COLUMN."
    )
