"""Small genotype files, written without the code under test."""

import struct
from itertools import combinations_with_replacement

import numpy as np

from cellqtl.io.genotypes.dataset import open_genotypes


def random_calls(n_variants, n_donors, *, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    calls = rng.binomial(2, rng.uniform(0.1, 0.9, (n_variants, 1)), (n_variants, n_donors)).astype(np.float32)
    calls[rng.random(calls.shape) < missing] = np.nan
    return calls


def donor_names(n_donors):
    return [f"D{i}" for i in range(n_donors)]


def write_bed(prefix, calls, *, chroms=None, positions=None, ids=None, donors=None):
    """`calls` counts allele A, in column 5."""
    n_variants, n_donors = calls.shape
    codes = np.zeros((n_variants, -(-n_donors // 4) * 4), dtype=np.uint8)
    codes[:, :n_donors] = np.select([calls == 2, calls == 1, calls == 0], [0, 2, 3], 1)
    packed = codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    prefix.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    positions = positions or range(1, n_variants + 1)
    lines = zip(chroms or ["1"] * n_variants, ids or [f"rs{p}" for p in positions], positions, strict=True)
    prefix.with_suffix(".bim").write_text("".join(f"{chrom}\t{name}\t0\t{pos}\tA\tG\n" for chrom, name, pos in lines))
    prefix.with_suffix(".fam").write_text("".join(f"0 {name} 0 0 0 -9\n" for name in donors or donor_names(n_donors)))
    return prefix


def write_vcf(path, records, *, header=()):
    """Each record is "CHROM POS ALT FORMAT call call ...", with G for REF."""
    rows = [record.split() for record in records]
    columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *donor_names(len(rows[0]) - 4)]
    body = ["\t".join([*row[:2], ".", "G", row[2], ".", ".", ".", *row[3:]]) for row in rows]
    path.write_text("\n".join(["##fileformat=VCFv4.2", *header, "\t".join(columns), *body, ""]))
    return path


def write_calls_as_vcf(path, calls):
    spelled = np.select([calls == 0, calls == 1, calls == 2], ["0/0", "0|1", "1/1"], "./.")
    records = [f"1 {i + 1} A GT {' '.join(row)}" for i, row in enumerate(spelled)]
    header = ["##contig=<ID=1>", '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">']
    return write_vcf(path, records, header=header)


def write_pgen(prefix, dosages, variants, *, header=()):
    """`variants` are (chrom, pos, ID); `dosages` count ALT, which is A."""
    import pgenlib

    with pgenlib.PgenWriter(bytes(prefix.with_suffix(".pgen")), *dosages.shape[::-1], dosage_present=True) as writer:
        writer.append_dosages_batch(np.ascontiguousarray(np.nan_to_num(dosages, nan=-9), dtype=np.float32))
    lines = [f"{chrom}\t{pos}\t{name}\tG\tA" for chrom, pos, name in variants]
    prefix.with_suffix(".pvar").write_text("\n".join([*header, "#CHROM\tPOS\tID\tREF\tALT", *lines, ""]))
    prefix.with_suffix(".psam").write_text("\n".join(["#IID", *donor_names(dosages.shape[1]), ""]))
    return prefix.with_suffix(".pgen")


def write_bgen(path, records, *, donors=None):
    """Layout 2, uncompressed, 8 bits. A record is (chrom, pos, alleles, phased, calls).

    A call is a tuple of allele numbers, with None for each if it is missing.
    """

    def text(value, width=2):
        return len(value).to_bytes(width, "little") + value.encode()

    n_donors = len(records[0][-1])
    names = b"".join(map(text, donors or []))
    names = struct.pack("<II", 8 + len(names), n_donors) + names if donors else b""
    data = [struct.pack("<4I4sI", 20 + len(names), 20, len(records), n_donors, b"bgen", 8 | bool(donors) << 31), names]
    for chrom, pos, alleles, phased, calls in records:
        ploidy = [len(call) for call in calls]
        block = struct.pack("<IHBB", n_donors, len(alleles), min(ploidy), max(ploidy))
        block += bytes(len(call) | (None in call) << 7 for call in calls) + bytes([phased, 8])
        for call in calls:
            for part in [(allele,) for allele in call] if phased else [call]:
                order = sorted(combinations_with_replacement(range(len(alleles)), len(part)), key=lambda c: c[::-1])
                block += bytes(255 * (None not in part and tuple(sorted(part)) == option) for option in order[:-1])
        data += [text(""), text("."), text(chrom), struct.pack("<IH", pos, len(alleles))]
        data += [*(text(allele, 4) for allele in alleles), struct.pack("<I", len(block)), block]
    path.write_bytes(b"".join(data))
    return path


def rewrite_vcf(source, target, mode):
    """With htslib: mode "wz" is bgzip, "wb" BCF and "wbu" uncompressed BCF."""
    import cyvcf2

    reader = cyvcf2.VCF(str(source))
    writer = cyvcf2.Writer(str(target), reader, mode=mode)
    writer.write_header()
    for record in reader:
        writer.write_record(record)
    writer.close()
    return target


def everything(genotypes):
    return genotypes.read(np.arange(len(genotypes.variants)), np.arange(len(genotypes.donors)))


def read_file(path, **options):
    return everything(open_genotypes([path], **options))
