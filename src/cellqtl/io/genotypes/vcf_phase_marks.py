"""From VCF 4.4 on, a call may begin with a phase mark, as in `|0|1`. The htslib inside cyvcf2 cannot parse that."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from cellqtl.io.text import decompressed

_PIECE_BYTES = 1 << 25


def may_have_leading_marks(path: Path) -> bool:
    """Whether the file is text, and declares VCF 4.4 or later."""
    with path.open("rb") as raw:
        start = decompressed(raw).read(20)
    return start.startswith(b"##fileformat=VCFv") and start[-3:] >= b"4.4"


def pieces_without_leading_marks(path: Path) -> Iterator[Path]:
    """The file as a series of temporary VCFs without those marks. Each is removed when the next is asked for.

    Nothing is lost: the mark between a diploid call's alleles says whether it is phased.
    """
    with path.open("rb") as raw:
        lines, header = decompressed(raw), []
        for line in lines:
            header.append(line)
            if line.startswith(b"#CHROM"):
                break
        while records := lines.read(_PIECE_BYTES) + lines.readline():
            with tempfile.NamedTemporaryFile(suffix=".vcf") as piece:
                piece.writelines([*header, records.replace(b"\t|", b"\t").replace(b"\t/", b"\t")])
                piece.flush()
                yield Path(piece.name)
