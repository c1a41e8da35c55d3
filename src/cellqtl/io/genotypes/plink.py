"""PLINK 1 and PLINK 2 file sets."""

from functools import cached_property
from itertools import chain
from pathlib import Path
from threading import Event

import numpy as np

from cellqtl.errors import InputError
from cellqtl.io.genotypes.pgen import PgenMatrix
from cellqtl.io.genotypes.plink_tables import read_donors, read_first_ids, read_header, read_variants
from cellqtl.io.genotypes.source import Contents

# For genotypes, variants and donors: the endings that may hold them. PLINK 2 also accepts a .pgen with .bim and .fam.
_PLINK1 = ([".bed"], [".bim", ".bim.zst"], [".fam"])
_PLINK2 = ([".pgen"], [".pvar", ".pvar.zst", ".bim", ".bim.zst"], [".psam", ".fam"])
_BED_MAGIC = b"\x6c\x1b\x01"


def find_plink_files(path: Path) -> list[Path] | None:
    """The genotype, variant and donor files that a member or the prefix of a set stands for; None for other paths."""
    ending = next((ending for endings in _PLINK1 + _PLINK2 for ending in endings if path.name.endswith(ending)), "")
    if not ending and path.is_file():
        return None
    prefix = str(path).removesuffix(ending)
    possible = [version for version in (_PLINK1, _PLINK2) if not ending or ending in chain(*version)]
    present = [version for version in possible if Path(prefix + version[0][0]).is_file()]
    if not ending and not present:
        raise InputError(f"There is no genotype file {path}, and no .bed or .pgen with that prefix. Check the path.")
    if not ending and len(present) > 1:
        raise InputError(f"Both {prefix}.bed and {prefix}.pgen exist. Name the one to use, with its ending.")
    files = []
    for endings in (present or possible)[0]:
        candidates = [path] if ending in endings else [Path(prefix + other) for other in endings]
        file = next(filter(Path.is_file, candidates), None)
        if file is None:
            raise InputError(f"There is no file {candidates[0]}. PLINK genotypes are three files with one prefix.")
        files.append(file)
    return files


class PlinkSource:
    """A PLINK file set as a `Source`. It is read in place, with no conversion."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self.format = "PLINK 1" if files[0].suffix == ".bed" else "PLINK 2"
        self.donors, self._sexes = read_donors(files[2])
        self.header = read_header(files[1])

    def declared_chromosomes(self) -> list[str]:
        return self._contents.variants["chrom"].unique().to_pylist()

    def needs_conversion(self) -> bool:
        return False

    def estimated_n_variants(self) -> int:
        return len(self._contents.variants)

    def first_ids(self) -> list[str]:
        return read_first_ids(self.files[1])

    def load(self, *, threads: int, cancelled: Event) -> Contents:
        return self._contents

    @cached_property
    def _contents(self) -> Contents:
        variants, n_alts = read_variants(self.files[1])
        n_multiallelic = int(np.count_nonzero(n_alts > 1))
        if self.format == "PLINK 1":
            self._check_bed(len(n_alts))
            if n_multiallelic:
                raise InputError(
                    f"{self.files[1]} lists several alleles in one column, which a .bed cannot tell apart. "
                    "Split those sites first (bcftools norm -m-), or give the VCF or .pgen."
                )
        matrix = PgenMatrix(
            self.files[0], n_donors=len(self.donors), n_records=len(n_alts), n_alts=n_alts if n_multiallelic else None
        )
        return Contents(variants, matrix, self._sexes, n_multiallelic, ref_is_provisional=not self._ref_is_trusted())

    def _ref_is_trusted(self) -> bool:
        """The top two bits of a .pgen's twelfth byte are 1 if every REF is trusted. A .bed and a .bim cannot say."""
        with self.files[0].open("rb") as stream:
            header = stream.read(12)
        return not header.startswith(_BED_MAGIC) and ".pvar" in self.files[1].suffixes and header[11] >> 6 == 1

    def _check_bed(self, n_variants: int) -> None:
        """Check that the .bim and .fam fit the .bed, which does not state its shape, by its size and its padding."""
        bed, bim, fam = self.files
        n_donors = len(self.donors)
        with bed.open("rb") as stream:
            if stream.read(3) != _BED_MAGIC:
                raise InputError(f"{bed} is not a variant-major PLINK .bed file. Write it with plink --make-bed.")
        row_bytes = (n_donors + 3) // 4
        size, expected = bed.stat().st_size, 3 + n_variants * row_bytes
        if size != expected:
            raise InputError(
                f"{bed} has {size} bytes, but the {n_donors} donors in {fam} and the {n_variants} variants in {bim} "
                f"need {expected}. One of the three is cut short or was edited: use files that were written together."
            )

        # Four donors share a byte, so a .fam that is off by up to three can still give the right size. If it is too
        # short, the padding after its last donor holds calls. If too long, its last donor is padding, which is zero.
        mapped = np.memmap(bed, dtype=np.uint8, mode="r", offset=3, shape=(n_variants, row_bytes))
        rows = mapped[:: max(1, n_variants // 1000)]
        last_slot = (n_donors - 1) % 4
        last_donor_onwards = rows[:, -1] >> (2 * last_slot)
        padding_varies = np.ptp(last_donor_onwards >> 2) > 0
        last_donor_is_zero = last_slot > 0 and not last_donor_onwards.any() and np.count_nonzero(rows[:, 0] & 3) >= 100
        if padding_varies or last_donor_is_zero:
            raise InputError(
                f"{bed} holds {'more' if padding_varies else 'fewer'} donors than the {n_donors} lines of {fam}. "
                "Restore the original .fam, and choose donors with plink --keep."
            )
