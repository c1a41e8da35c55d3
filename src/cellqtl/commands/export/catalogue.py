"""The eQTL Catalogue's table of all pairs: sorted by position, with a tabix index."""

import logging
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.commands.export.alleles import allele_numbers
from cellqtl.commands.export.context import ExportContext
from cellqtl.errors import InputError
from cellqtl.io.arrow_text import as_lines, joined, lengths, where
from cellqtl.io.tabix import LARGEST_POSITION, write_indexed
from cellqtl.io.tables import safe_text
from cellqtl.results.first_format import SafePairs
from cellqtl.results.pair_files import SCHEMA, PairFile
from cellqtl.results.result import Result, has_first_format

logger = logging.getLogger(__name__)

_COLUMNS = (
    *("molecular_trait_id", "chromosome", "position", "ref", "alt", "variant", "ma_samples", "maf", "pvalue", "beta"),
    *("se", "type", "ac", "an", "r2", "molecular_trait_object_id", "gene_id", "median_tpm", "rsid"),
    *("effect_allele", "other_allele"),
)
_ROWS_PER_WRITE = 100_000


def write_catalogue(export: ExportContext) -> None:
    """Write `STEM.all.tsv.gz` and its index for each cell type."""
    run, pair_files = export.run, export.run.pair_files
    knows_ref = export.settings.effect_is_alt or _proves_ref(run)

    def blocks_of_lines(cell_type: str) -> Iterator[bytes]:
        for key, chromosome_files in groupby(pair_files.of(cell_type), key=lambda file: file.chromosome):
            chromosome = safe_text(pa.array([key]))[0].as_py()
            for pairs in _by_position(chromosome_files, export.safe):
                if (last := pairs["pos"][-1].as_py()) > LARGEST_POSITION:
                    raise InputError(
                        f"A tabix index cannot hold {chromosome}:{last}: it ends at position {LARGEST_POSITION}. "
                        "Choose another format."
                    )
                sites = pairs.select(["chrom", "pos"]).to_pandas(strings_to_categorical=True)
                yield as_lines(_rows(pairs, chromosome, allele_numbers(run, cell_type, sites), knows_ref))

    def write(cell_type: str) -> None:
        path = export.folder / f"{export.file_stems[cell_type]}.all.tsv.gz"
        write_indexed(path, _COLUMNS, blocks_of_lines(cell_type), chrom="chromosome", pos="position")

    export.in_parallel(write, list(export.file_stems))


def _proves_ref(run: Result) -> bool:
    """Whether the run's genotype files say which allele is REF. If not, a warning says what the export lacks."""
    genotypes = run.record["genotypes"]
    if has_first_format(run) and genotypes["formats"] == ["VCF"]:
        logger.warning(
            "The run did not record whether its VCF's REF alleles are provisional (the flag PR, which PLINK sets). "
            "They are exported as REF; if the VCF has that flag, map again."
        )
        return True
    if genotypes.get("ref_is_provisional", True):
        logger.warning(
            "The genotypes (%s) do not prove which allele is REF, so ref, alt, variant and ac are NA; beta is per "
            "effect_allele. If you know that it is always ALT, add --effect-is-alt.",
            ", ".join(genotypes["formats"]),
        )
        return False
    return True


def _by_position(files: Iterable[PairFile], safe: SafePairs) -> Iterator[pa.RecordBatch]:
    """One chromosome's pairs in order. Only one file is in memory, with the earlier pairs that it overlaps."""
    files = sorted(files, key=lambda file: file.first)
    next_starts = [*(file.first for file in files[1:]), np.inf]
    waiting = SCHEMA.empty_table()
    for file, next_start in zip(files, next_starts, strict=True):
        waiting = pa.concat_tables([waiting, safe.of_table(file.read()).cast(SCHEMA)]).sort_by("pos")
        n_ready = int(np.searchsorted(waiting["pos"].to_numpy(), next_start))
        yield from filter(len, waiting.slice(0, n_ready).to_batches(_ROWS_PER_WRITE))
        waiting = waiting.slice(n_ready)


def _rows(pairs: pa.RecordBatch, chromosome: str, n_alleles: np.ndarray, knows_ref: bool) -> pa.Array:
    """A tab-separated row for each pair, with NA in the columns that a run cannot fill."""
    frequency = pairs["effect_allele_freq"].to_numpy()
    gene, effect, other = (_safe_names(pairs[name]) for name in ("gene_id", "effect_allele", "other_allele"))
    position = pairs["pos"].cast(pa.string())
    columns: dict[str, pa.Array | str] = {
        "molecular_trait_id": gene,
        "molecular_trait_object_id": gene,
        "gene_id": gene,
        "chromosome": chromosome,
        "position": position,
        "maf": _text(np.minimum(frequency, 1 - frequency).astype(np.float32)),
        "pvalue": _text(pairs["p_nominal"].to_numpy()),
        "beta": _text(pairs["beta"].to_numpy()),
        "se": _text(pairs["se"].to_numpy()),
        "type": _variant_types(pairs),
        "an": _text(n_alleles),
        "rsid": where(pc.match_substring_regex(pairs["variant_id"], r"^rs\d+$"), pairs["variant_id"], "NA"),
        "effect_allele": effect,
        "other_allele": other,
    }
    if knows_ref:
        variant = joined(f"chr{chromosome}", position, pairs["other_allele"], pairs["effect_allele"], separator="_")
        columns |= {"ref": other, "alt": effect, "variant": variant, "ac": _text(np.rint(frequency * n_alleles))}
    return joined(*(columns.get(name, "NA") for name in _COLUMNS), separator="\t")


def _variant_types(pairs: pa.RecordBatch) -> pa.Array:
    effect_length, other_length = lengths(pairs["effect_allele"]), lengths(pairs["other_allele"])
    return where(pa.array(effect_length != other_length), "INDEL", where(pa.array(effect_length == 1), "SNP", "OTHER"))


def _safe_names(names: pa.Array) -> pa.Array:
    """`safe_text`, worked out once for each distinct name."""
    encoded = names.dictionary_encode()
    return safe_text(encoded.dictionary).take(encoded.indices)


def _text(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers, from_pandas=True).cast(pa.string())
