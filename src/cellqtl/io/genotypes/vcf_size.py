"""How many records a VCF or BCF holds, judged from its first bytes."""

import struct
import zlib
from pathlib import Path

_SAMPLE_BYTES = 1 << 19


def estimate_n_records(path: Path) -> int:
    """Scale up the records in the first bytes to the size of the file. The count is exact for a small file."""
    size, n_bytes = path.stat().st_size, _SAMPLE_BYTES
    while True:
        with path.open("rb") as stream:
            raw = stream.read(n_bytes)
        data = _decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
        n_records, start, end = _binary_records(data) if data.startswith(b"BCF") else _text_records(data)
        if n_bytes >= size:
            return n_records
        if n_records >= 10 or n_bytes >= 64 * _SAMPLE_BYTES:
            decompressed_size = size * len(data) / len(raw)
            return round(n_records * (decompressed_size - start) / max(1, end - start))
        n_bytes *= 4


def _decompress(raw: bytes) -> bytes:
    """As much as can be had from the start of a gzip file. `gzip.decompress` would refuse the unfinished end."""
    blocks = []
    while raw:
        decompressor = zlib.decompressobj(wbits=31)
        blocks.append(decompressor.decompress(raw))
        raw = decompressor.unused_data
    return b"".join(blocks)


def _text_records(data: bytes) -> tuple[int, int, int]:
    """The number of whole records in the start of a VCF, and the bytes at which they start and end."""
    header_line = data.find(b"\n#CHROM")
    start = data.find(b"\n", header_line + 1) + 1
    if header_line < 0 or start == 0:
        return 0, 0, 0
    return data.count(b"\n", start), start, data.rfind(b"\n") + 1


def _binary_records(data: bytes) -> tuple[int, int, int]:
    """As `_text_records`, for BCF. Its header follows 5 bytes of magic and its length; a record, its two lengths."""
    n_records = 0
    start = end = 9 + int.from_bytes(data[5:9], "little")
    while end + 8 <= len(data) and (next_end := end + 8 + sum(struct.unpack_from("<II", data, end))) <= len(data):
        n_records, end = n_records + 1, next_end
    return n_records, start, end
