"""Writes a table of genomic positions, block-gzipped and with a tabix index."""

from collections.abc import Iterable, Sequence
from pathlib import Path

LARGEST_POSITION = 2**29
"""The last position that a .tbi index can hold."""


def write_indexed(path: Path, header: Sequence[str], blocks: Iterable[bytes], *, chrom: str, pos: str) -> None:
    """Write the table to `path` and its index to `path` + `.tbi`.

    `blocks` hold whole lines, sorted by position within each chromosome. `chrom` and `pos` name the columns to index.
    htslib raises an OSError for lines that are out of order or past LARGEST_POSITION.
    """
    import pysam

    path.touch()  # pysam crashes on a file that it cannot create, where this raises an OSError
    name = str(path.absolute())  # htslib takes a relative name with a colon for a URL
    # htslib reads the digit as the level of compression. The default takes four times as long, to save 5%.
    with pysam.BGZFile(name, "wb1", index=None) as file:  # type: ignore[arg-type]
        file.write("\t".join(header).encode() + b"\n")
        for block in blocks:
            file.write(block)
    position = header.index(pos)
    pysam.tabix_index(name, force=True, seq_col=header.index(chrom), start_col=position, end_col=position, line_skip=1)
