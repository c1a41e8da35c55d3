"""What each genotype format has to provide."""

from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Literal, Protocol

import pyarrow as pa

from cellqtl.io.genotypes.pgen import PgenMatrix
from cellqtl.io.genotypes.ploidy import Sexes

Field = Literal["auto", "GT", "DS", "GP"]

N_PREAMBLE_IDS = 5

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
    """A file's variants in its own order, one for each counted allele, and their genotypes in the same rows."""

    variants: pa.Table
    matrix: PgenMatrix
    n_multiallelic: int
    ref_is_provisional: bool
    """Whether the other allele of any variant may not be the reference genome's."""
    sexes: Sexes
    records_by_field: dict[str, int] = field(default_factory=dict)
    halved_calls: dict[str, list[int]] = field(default_factory=dict)
    """For each part of X, the donors who have a call of 1/1 with a dosage of 1."""


class Source(Protocol):
    """One genotype file, with its companions. Making one reads the donors and nothing slow."""

    format: str
    files: list[Path]
    """The file that holds the genotypes comes first."""
    donors: list[str]

    def declared_chromosomes(self) -> list[str] | None:
        """Chromosome names as the file spells them, if they can be had without reading genotypes."""

    def needs_conversion(self) -> bool: ...

    def estimated_n_variants(self) -> int: ...

    def preamble(self) -> tuple[list[str], list[str]]:
        """The header's lines in VCF's form, and the IDs of the first few variants."""

    def load(self, *, threads: int, cancelled: Event) -> Contents:
        """The slow part. Long work ends early, with an exception, once `cancelled` is set."""
