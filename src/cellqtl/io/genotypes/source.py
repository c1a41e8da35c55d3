"""What each genotype format has to provide."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Literal, Protocol

import pyarrow as pa

from cellqtl.io.genotypes.pgen import PgenMatrix
from cellqtl.io.genotypes.ploidy import Sexes

Field = Literal["auto", "GT", "DS", "GP"]
"""Which FORMAT field of a VCF is read."""

N_FIRST_IDS = 5

VARIANT_SCHEMA = pa.schema(
    {
        "variant_id": pa.string(),
        "chrom": pa.string(),
        "pos": pa.int64(),
        "effect_allele": pa.string(),
        "other_allele": pa.string(),
    }
)


@dataclass(frozen=True)
class Contents:
    """A file's variants in its own order, one for each ALT allele, and their genotypes in the same rows."""

    variants: pa.Table
    matrix: PgenMatrix
    sexes: Sexes
    n_multiallelic: int
    ref_is_provisional: bool
    """Whether the other allele of any variant may not be the reference genome's."""
    records_by_field: dict[str, int] = field(default_factory=dict)
    """How many records had calls taken from each of DS, GP and GT."""
    halved_calls: dict[str, list[int]] = field(default_factory=dict)
    """For each region of X (see `region_of_x`), the donors who have a call of 1/1 with a dosage of 1."""


class Source(Protocol):
    """One genotype file, with its companions. Opening it reads the donors' names and nothing slow."""

    format: str
    files: list[Path]
    """The file that holds the genotypes comes first, and the one that names the donors last."""
    donors: list[str]
    header: list[str]
    """The header's lines, in VCF's form."""

    def declared_chromosomes(self) -> list[str] | None:
        """Chromosome names as the file spells them, if they can be had without reading genotypes."""

    def needs_conversion(self) -> bool:
        """Whether `load` would first have to convert the file into the cache."""

    def estimated_n_variants(self) -> int:
        """The number of variants, or an estimate of it if the file needs conversion."""

    def first_ids(self) -> list[str]:
        """The IDs of the first few variants, which may name the genome build."""

    def load(self, *, threads: int, cancelled: Event) -> Contents:
        """Read the list of variants, after any conversion. That stops with an exception once `cancelled` is set."""


def contigs(source: Source) -> list[dict[str, str]]:
    """The keys and values of each ##contig line in the file's header."""
    lines = [line for line in source.header if line.startswith("##contig=<")]
    return [dict(re.findall(r'[<,]\s*(\w+)="?([^,">]*)', line)) for line in lines]


def contig_lengths(sources: list[Source]) -> dict[str, int]:
    """Each contig's length in the first header that gives one, or else 0."""
    lengths: dict[str, int] = {}
    for source in sources:
        for contig in contigs(source):
            name, length = contig.get("ID", ""), contig.get("length", "")
            if not lengths.get(name):
                lengths[name] = int(length) if length.isdecimal() else 0
    return lengths
