"""The eQTL Catalogue's table of all pairs: sorted by position, with a tabix index."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.commands.export.alleles import allele_numbers
from cellqtl.commands.export.settings import ExportSettings
from cellqtl.io.tabix import write_indexed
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


def write_catalogue(
    run: Result, safe: SafePairs, stems: dict[str, str], folder: Path, settings: ExportSettings, each: Callable
) -> None:
    files, knows_ref = run.pair_files, settings.effect_is_alt or _proves_ref(run)

    def batches(cell_type: str) -> Iterator[tuple[str, np.ndarray, pa.Array]]:
        for key, own in groupby(files.of(cell_type), key=lambda file: file.chromosome):
            chromosome = safe_text(pa.array([key]))[0].as_py()
            for pairs in _by_position(own, safe):
                sites = pairs.select(["chrom", "pos"]).to_pandas(strings_to_categorical=True)
                lines = _lines(pairs, chromosome, allele_numbers(run, cell_type, sites), knows_ref)
                yield chromosome, pairs["pos"].to_numpy(), lines

    def write(cell_type: str) -> None:
        path = folder / f"{stems[cell_type]}.all.tsv.gz"
        write_indexed(path, _COLUMNS, batches(cell_type), columns=("chromosome", "position"))

    each(write, stems)


def _proves_ref(run: Result) -> bool:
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
    """Holds one file, and those pairs of the earlier ones that the next overlaps."""
    files, held = sorted(files, key=lambda file: file.first), SCHEMA.empty_table()
    for file, limit in zip(files, [*(later.first for later in files[1:]), np.inf], strict=True):
        held = pa.concat_tables([held, safe.of_table(file.read()).cast(SCHEMA)]).sort_by("pos")
        n_ready = int(np.searchsorted(held["pos"].to_numpy(), limit))
        yield from filter(len, held.slice(0, n_ready).to_batches(_ROWS_PER_WRITE))
        held = held.slice(n_ready)


def _lines(pairs: pa.RecordBatch, chromosome: str, n_alleles: np.ndarray, knows_ref: bool) -> pa.Array:
    frequency, unknown = pairs["effect_allele_freq"].to_numpy(), pa.scalar(None, pa.string())
    gene, effect, other = (_guarded(pairs[name]) for name in ("gene_id", "effect_allele", "other_allele"))
    position = pairs["pos"].cast(pa.string())
    lengths = [pc.binary_length(pairs[name]).to_numpy() for name in ("effect_allele", "other_allele")]
    kinds = np.select([lengths[0] != lengths[1], lengths[0] == 1], [0, 1], 2)
    columns = dict.fromkeys(("molecular_trait_id", "molecular_trait_object_id", "gene_id"), gene) | {
        "chromosome": chromosome,
        "position": position,
        "maf": _text(np.minimum(frequency, 1 - frequency).astype(np.float32)),
        "pvalue": _text(pairs["p_nominal"].to_numpy()),
        "beta": _text(pairs["beta"].to_numpy()),
        "se": _text(pairs["se"].to_numpy()),
        "type": pa.array(["INDEL", "SNP", "OTHER"]).take(kinds),
        "an": _text(n_alleles),
        "rsid": pc.if_else(pc.match_substring_regex(pairs["variant_id"], r"^rs\d+$"), pairs["variant_id"], unknown),
        "effect_allele": effect,
        "other_allele": other,
    }
    if knows_ref:
        columns |= {"ref": other, "alt": effect, "ac": _text(np.rint(frequency * n_alleles))}
        parts = f"chr{chromosome}", position, pairs["other_allele"], pairs["effect_allele"]
        columns["variant"] = pc.binary_join_element_wise(*parts, "_")
    ordered = [columns.get(name, unknown) for name in _COLUMNS]
    return pc.binary_join_element_wise(*ordered, "\t", null_handling="replace", null_replacement="NA")


def _guarded(text: pa.Array) -> pa.Array:
    coded = text.dictionary_encode()
    return safe_text(coded.dictionary).take(coded.indices)


def _text(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers, from_pandas=True).cast(pa.string())
