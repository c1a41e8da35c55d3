"""The record of how a result was made: `run.json`, or `<command>.json` for an analysis of a run.

These types declare its keys, so that mypy checks every use. A record is a plain dictionary, as users get it.
"""

from pathlib import Path
from typing import Literal, NotRequired, TypedDict, cast

from cellqtl.io.genotypes.notes import GenotypeNotes
from cellqtl.results.files import read_json

FORMAT_VERSION = 2
RECORD = "run.json"

Identity = dict[str, object]
"""What makes two commands the same: the code, the settings that bear on the result, and the inputs' content."""


class Fingerprint(TypedDict):
    """One input file. For data in memory, the path and the digest are None."""

    path: str | None
    bytes: NotRequired[int]
    sha256: str | None


Fingerprints = dict[str, list[Fingerprint]]
"""The files that a command read, by the setting that named them."""


class Location(TypedDict):
    """How an input is found again, though the record names no directory. See `running.locations`."""

    pattern: str
    key: str


class Invocation(TypedDict):
    """The keys of a record that name files. `results.shared_record` takes their directories out."""

    settings: dict[str, object]
    """The settings as JSON values. `Settings.as_recorded` gives them their types."""
    directory: NotRequired[str]
    """The working directory, in which the settings' paths were typed. Only the first format stored it."""
    inputs: Fingerprints


class Record(Invocation):
    """What every command records. An analysis adds keys of its own, in a subclass."""

    program: Literal["cellqtl"]
    format_version: int
    version: str
    command: str
    warnings: list[str]
    seconds: dict[str, float]
    identity: Identity
    files: list[str]
    result_id: NotRequired[str]
    """The result's ID: see `results.lineage`. The first format has none."""


class Guidance(TypedDict):
    """How a reference guided the conditional FDR in one cell type."""

    by: str
    n_genes_in_reference: int
    null_correlation: float | None
    not_used: str | None
    """The reason, if the reference was left unused."""


class CellTypeRecord(TypedDict, total=False):
    """What was used and what was found in one cell type. Each stage adds its keys."""

    # Samples
    n_donors: int
    n_samples: int
    removed: dict[str, int]
    """What each filter took. Keys start with `cells_`, `samples_` or `genes_`."""
    left_out: dict[str, list[str]]
    """The samples that another input lacks, by reason."""
    not_mapped: str
    """The reason, if the cell type could not be mapped."""
    # Model
    covariates: list[str]
    collinear_covariates: list[str]
    relative_power_by_factors: list[float]
    egenes_by_factors: list[int]
    n_factors: int
    nominal_note: str
    independent_share: float
    """The share of the donor effect that does not follow the kinship."""
    sampling: str
    ancestry_axes: int
    checksums: list[float]
    """Of the phenotypes, the covariates and the labels. By these, an analysis knows that it made the same model."""
    # Correction over genes
    guidance: Guidance | None
    pi0: float
    fdr_note: str | None
    storey_lambda: float | None
    p_gene_threshold: float | None
    # Counts of results
    genes: dict[str, int]
    """The number of genes with each status."""
    variants_in_windows: dict[str, int]
    """The number of variants by the first filter that they failed, or `kept`."""
    imputed_calls: int
    n_pairs: int
    n_egenes: int
    n_significant_pairs: int


class ConditionRecord(TypedDict):
    """The condition by which the cells were divided into samples."""

    column: str
    levels: list[str]
    """In order."""
    baseline: str


class CellsRecord(TypedDict):
    """The cells that were read."""

    counts: str
    """Which matrix held the counts."""
    fractional: bool
    n_cells: int
    unlabelled: int
    genes_not_in_every_file: list[str]
    genome: str | None
    condition: NotRequired[ConditionRecord]


class DonorCounts(TypedDict):
    given: int
    in_all_inputs: int


class SexCounts(TypedDict):
    n_males: int
    n_females: int


class SwapsRecord(TypedDict, total=False):
    """The check for mislabelled samples."""

    status: str
    n_flagged: int
    n_eqtls: int
    n_samples: int
    n_samples_with_power: int
    n_candidates: int
    n_donors_not_tried: int
    threshold: float
    median_expected_log_lr: float
    note: str


class ReferenceRecord(TypedDict):
    """One reference, and how it was read."""

    path: str
    layout: str
    build: str | None
    columns: dict[str, str]
    rows_read: int
    same_run: bool
    studies: list[str]


class LookupRecord(TypedDict):
    """How the run's lead variants were found in the references."""

    references: list[ReferenceRecord]
    selected: bool
    status: dict[str, int]
    matched_without_sign: int


class JointSummary(TypedDict, total=False):
    """How the cell types were analysed together."""

    n_donors: int
    """The number of donors in all cell types together."""
    fdr: float
    fdr_method: str
    pi0: float
    notes: list[str]
    """Notes from the correction over genes."""
    sha256: dict[str, str]
    """The digests of the tables that this describes, by file name. `joint` replaces the tables that `run` wrote."""


class SparseKinshipCounts(TypedDict):
    """Recorded where `--kinship auto` took the form of families and axes of ancestry."""

    n_donors_with_relatives: int
    n_axes: int


class StudyRecord(TypedDict, total=False):
    """What the stages from cells to eGenes add to a record."""

    genotypes: GenotypeNotes
    donors: DonorCounts
    builds: dict[str, str | None]
    """The genome build of the `genes` and of the `genotypes`, where their files show it."""
    kinship: str
    """Where the kinship came from: `file`, `genotypes`, or `none`."""
    sparse_kinship: SparseKinshipCounts
    sex: SexCounts
    cells: CellsRecord
    samples_left_out: dict[str, list[str]]
    cell_types: dict[str, CellTypeRecord]
    sample_swaps: SwapsRecord
    joint: JointSummary
    reference: LookupRecord | None
    reference_error: str
    locations: dict[str, list[Location]]


class RunRecord(Record, StudyRecord):
    """`run.json`, as `run` and `map` write it."""


def read_record(path: Path) -> Record | None:
    """The record in this file, or None unless cellqtl wrote it."""
    content = read_json(path)
    return cast(Record, content) if content and content.get("program") == "cellqtl" else None


def read_run_record(folder: Path) -> RunRecord | None:
    """The `run.json` in a folder, or None."""
    return cast(RunRecord | None, read_record(folder / RECORD))


def build_of_run(record: StudyRecord | None) -> str | None:
    """The genome build in a `run.json`, if its genotypes or its genes showed one."""
    builds = record.get("builds", {}) if record else {}
    return builds.get("genotypes") or builds.get("genes")


def had_plink_codes(record: StudyRecord) -> bool:
    """Whether 23 to 26 stood for X, Y and MT in the run with this `run.json`."""
    return "genotypes" not in record or record["genotypes"].get("plink_chromosome_codes", True)
