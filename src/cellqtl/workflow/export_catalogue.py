"""The eQTL Catalogue's table of all pairs: sorted by position, with a tabix index."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.io.tabix import write_indexed
from cellqtl.workflow.pair_files import SCHEMA, PairFile
from cellqtl.workflow.result import Result
from cellqtl.workflow.settings.export import ExportSettings

logger = logging.getLogger(__name__)

_COLUMNS = (
    *("molecular_trait_id", "chromosome", "position", "ref", "alt", "variant", "ma_samples", "maf", "pvalue", "beta"),
    *("se", "type", "ac", "an", "r2", "molecular_trait_object_id", "gene_id", "median_tpm", "rsid"),
    *("effect_allele", "other_allele"),
)
_ROWS_PER_WRITE = 100_000


def write_catalogue(run: Result, stems: dict[str, str], folder: Path, settings: ExportSettings, each: Callable) -> None:
    files, formats = run.pair_files, run.record["genotypes"]["formats"]
    knows_ref = settings.effect_is_alt or formats == ["VCF"]
    if not knows_ref:
        logger.warning(
            "The genotypes (%s) do not prove which allele is REF, so ref, alt, variant and ac are NA; beta is per "
            "effect_allele. If you know that it is always ALT, add --effect-is-alt.",
            ", ".join(formats),
        )
    n_donors = run.summary.set_index("cell_type")["n_donors"]

    def write(cell_type: str) -> None:
        batches = (
            (chromosome, pairs["pos"].to_numpy(), _lines(pairs, chromosome, 2 * int(n_donors[cell_type]), knows_ref))
            for chromosome, own in groupby(files.of(cell_type), key=lambda file: file.chromosome)
            for pairs in _by_position(own)
        )
        write_indexed(folder / f"{stems[cell_type]}.all.tsv.gz", _COLUMNS, batches, columns=("chromosome", "position"))

    each(write, stems)


def _by_position(files: Iterable[PairFile]) -> Iterator[pa.RecordBatch]:
    """Holds one file, and those pairs of the earlier ones that the next overlaps."""
    files, held = sorted(files, key=lambda file: file.first), SCHEMA.empty_table()
    for file, limit in zip(files, [*(later.first for later in files[1:]), np.inf], strict=True):
        held = pa.concat_tables([held, file.read().cast(SCHEMA)]).sort_by("pos")
        n_ready = int(np.searchsorted(held["pos"].to_numpy(), limit))
        yield from filter(len, held.slice(0, n_ready).to_batches(_ROWS_PER_WRITE))
        held = held.slice(n_ready)


def _lines(pairs: pa.RecordBatch, chromosome: str, n_alleles: int, knows_ref: bool) -> pa.Array:
    frequency, unknown = pairs["effect_allele_freq"].to_numpy(), pa.scalar(None, pa.string())
    effect, other, position = pairs["effect_allele"], pairs["other_allele"], pairs["pos"].cast(pa.string())
    lengths = [pc.binary_length(alleles).to_numpy() for alleles in (effect, other)]
    kinds = np.select([lengths[0] != lengths[1], lengths[0] == 1], [0, 1], 2)
    columns = dict.fromkeys(("molecular_trait_id", "molecular_trait_object_id", "gene_id"), pairs["gene_id"]) | {
        "chromosome": chromosome,
        "position": position,
        "maf": _text(np.minimum(frequency, 1 - frequency).astype(np.float32)),
        "pvalue": _text(pairs["p_nominal"].to_numpy()),
        "beta": _text(pairs["beta"].to_numpy()),
        "se": _text(pairs["se"].to_numpy()),
        "type": pa.array(["INDEL", "SNP", "OTHER"]).take(kinds),
        "an": str(n_alleles),
        "rsid": pc.if_else(pc.match_substring_regex(pairs["variant_id"], r"^rs\d+$"), pairs["variant_id"], unknown),
        "effect_allele": effect,
        "other_allele": other,
    }
    if knows_ref:
        columns |= {"ref": other, "alt": effect, "ac": _text(np.rint(frequency * n_alleles).astype(np.int64))}
        columns["variant"] = pc.binary_join_element_wise(f"chr{chromosome}", position, other, effect, "_")
    ordered = [columns.get(name, unknown) for name in _COLUMNS]
    return pc.binary_join_element_wise(*ordered, "\t", null_handling="replace", null_replacement="NA")


def _text(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers, from_pandas=True).cast(pa.string())
