"""Tells which human genome build the genes and the genotypes are on, and refuses a mixture."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.chromosomes import chromosome_key
from cellqtl.io.genes.gtf import chromosome_name, is_gtf, read_header

logger = logging.getLogger(__name__)

_BUILDS = ("GRCh37", "GRCh38")  # the order of each pair below
_LENGTHS = {
    "1": (249250621, 248956422),
    "2": (243199373, 242193529),
    "3": (198022430, 198295559),
    "4": (191154276, 190214555),
    "5": (180915260, 181538259),
    "6": (171115067, 170805979),
    "7": (159138663, 159345973),
    "8": (146364022, 145138636),
    "9": (141213431, 138394717),
    "10": (135534747, 133797422),
    "11": (135006516, 135086622),
    "12": (133851895, 133275309),
    "13": (115169878, 114364328),
    "14": (107349540, 107043718),
    "15": (102531392, 101991189),
    "16": (90354753, 90338345),
    "17": (81195210, 83257441),
    "18": (78077248, 80373285),
    "19": (59128983, 58617616),
    "20": (63025520, 64444167),
    "21": (48129895, 46709983),
    "22": (51304566, 50818468),
    "X": (155270560, 156040895),
}
# Short genes that moved far between the builds: chromosome, ID, symbol, and the TSS in kb (Ensembl 87; GTEx v8).
_MARKERS = (
    ("1", "ENSG00000142676", "RPL11", 24018, 23692),
    ("1", "ENSG00000142937", "RPS8", 45241, 44775),
    ("1", "ENSG00000122406", "RPL5", 93298, 92832),
    ("2", "ENSG00000143947", "RPS27A", 55459, 55232),
    ("2", "ENSG00000071082", "RPL31", 101618, 101002),
    ("2", "ENSG00000034510", "TMSB10", 85133, 84906),
    ("3", "ENSG00000182899", "RPL35A", 197677, 197950),
    ("3", "ENSG00000114391", "RPL24", 101406, 101687),
    ("4", "ENSG00000109475", "RPL34", 109542, 108621),
    ("4", "ENSG00000145425", "RPS3A", 152021, 151100),
    ("5", "ENSG00000164587", "RPS14", 149829, 150450),
    ("5", "ENSG00000186468", "RPS23", 81574, 82279),
    ("6", "ENSG00000156508", "EEF1A1", 74234, 73524),
    ("6", "ENSG00000112306", "RPS12", 133136, 132814),
    ("7", "ENSG00000130429", "ARPC1B", 98972, 99374),
    ("7", "ENSG00000179144", "GIMAP7", 150212, 150515),
    ("8", "ENSG00000156482", "RPL30", 99059, 98046),
    ("8", "ENSG00000147604", "RPL7", 74208, 73296),
    ("9", "ENSG00000197958", "RPL12", 130214, 127451),
    ("9", "ENSG00000136942", "RPL35", 127624, 124862),
    ("10", "ENSG00000138326", "RPS24", 79794, 78034),
    ("10", "ENSG00000166295", "ANAPC16", 73976, 72220),
    ("11", "ENSG00000251562", "MALAT1", 65265, 65498),
    ("11", "ENSG00000149273", "RPS3", 75111, 75399),
    ("12", "ENSG00000229117", "RPL41", 56510, 56117),
    ("12", "ENSG00000089009", "RPL6", 112857, 112411),
    ("13", "ENSG00000122026", "RPL21", 27825, 27251),
    ("13", "ENSG00000133112", "TPT1", 45916, 45341),
    ("14", "ENSG00000165502", "RPL36AL", 50087, 49621),
    ("14", "ENSG00000170345", "FOS", 75745, 75279),
    ("15", "ENSG00000166710", "B2M", 45004, 44711),
    ("15", "ENSG00000137818", "RPLP1", 69745, 69453),
    ("16", "ENSG00000188599", "NPIPP1", 15225, 15123),
    ("16", "ENSG00000205746", "RP11-1212A22.1", 18488, 18352),
    ("17", "ENSG00000198242", "RPL23A", 27046, 28719),
    ("17", "ENSG00000108298", "RPL19", 37357, 39200),
    ("18", "ENSG00000265681", "RPL17", 47019, 49493),
    ("18", "ENSG00000167088", "SNRPD1", 19192, 21612),
    ("19", "ENSG00000142541", "RPL13A", 49991, 49488),
    ("19", "ENSG00000105372", "RPS19", 42364, 41860),
    ("20", "ENSG00000171858", "RPS21", 60962, 62387),
    ("20", "ENSG00000125534", "PPDPF", 62152, 63521),
    ("21", "ENSG00000142168", "SOD1", 33032, 31660),
    ("21", "ENSG00000205581", "HMGN1", 40722, 39350),
    ("21", "ENSG00000160213", "CSTB", 45196, 43776),
    ("22", "ENSG00000100316", "RPL3", 39716, 39320),
    ("22", "ENSG00000183172", "SMDT1", 42476, 42080),
    ("22", "ENSG00000100100", "PIK3IP1", 31689, 31292),
    ("22", "ENSG00000128340", "RAC2", 37640, 37244),
    ("22", "ENSG00000240972", "MIF", 24236, 23894),
    ("22", "ENSG00000100353", "EIF3D", 36925, 36529),
    ("X", "ENSG00000234390", "USP27X-AS1", 49644, 49879),
    ("X", "ENSG00000122824", "NUDT10", 51075, 51332),
)
_MARKER_SLACK = 30_000  # releases move a TSS, and a table without strands may give the gene's other end
_ENSEMBL_ID_LENGTH = 15  # without a version
_NEAR_END = 200_000
_NAMES = {
    build: re.compile(rf"(?<![a-z0-9])(?:{spellings})(?![a-z0-9])")
    for build, spellings in {
        "NCBI36": "hg18|ncbi36",
        "GRCh37": r"grch37\w*|hg19|b37|hs37(d5)?|g1k_v37|assembly19",
        "GRCh38": r"grch38\w*|hg38|b38|hs38(dh|d1)?|assembly38",
        "T2T-CHM13": r"chm13\w*",
    }.items()
}
_LIFTED_TO = re.compile(r"(?:mapped|lifted|lifted over) to |(?<=\d)_?to_?(?=hg|grch|b3)")
_SEQUENCE_REGION = re.compile(r"##sequence-region\s+(\S+)\s+1\s+(\d+)")
# The weights of evidence, lightest first.
# Lifting a file over changes its positions, often its declared lengths, and seldom its remarks.
_REMARK, _DECLARED, _POSITIONS = range(3)


class _Evidence(NamedTuple):
    weight: int
    build: str
    fact: str


def require_one_build(
    *,
    annotation_path: Path | None,
    annotation: pd.DataFrame,
    contig_lengths: dict[str, int],
    genotype_hints: Sequence[str],
    last_variant_positions: dict[str, int],
) -> dict[str, str | None]:
    """The build of the `genes` and of the `genotypes`, or None where the files do not show it. They must agree.

    `annotation_path` is None if the positions came with the expression. `genotype_hints` are texts that may name a
    build: a VCF's `##reference`, a contig's `assembly=`, a few variant IDs.
    """
    header = read_header(annotation_path) if annotation_path is not None and is_gtf(annotation_path) else []
    declared_lengths = {match[1]: int(match[2]) for match in map(_SEQUENCE_REGION.match, header) if match}
    evidence = {
        "genes": _from_markers(annotation) + _from_lengths(declared_lengths) + _from_remarks(header),
        "genotypes": _from_lengths(contig_lengths) + _from_remarks(genotype_hints),
    }
    if any(evidence.values()):  # a last position alone does not show that a genome is human
        evidence["genes"] += _from_ends(dict(annotation.groupby("chrom", observed=True)["end"].max()))
        evidence["genotypes"] += _from_ends(last_variant_positions)
    builds = {side: _verdict(items) for side, items in evidence.items()}
    if None not in builds.values() and builds["genes"] != builds["genotypes"]:
        genes, genotypes = (_facts(item for item in evidence[side] if item.build == builds[side]) for side in builds)
        subject = f"The genes of {annotation_path}" if annotation_path else "The genes"
        raise InputError(
            f"{subject} are on {builds['genes']} ({genes}), but "
            f"the genotypes are on {builds['genotypes']} ({genotypes}). Give --genes an annotation for "
            f"{builds['genotypes']}, or lift the genotypes over. If a header is out of date, correct it."
        )
    for side, items in evidence.items():
        if builds[side] is None and items:
            logger.warning("The %s show more than one genome build (%s). Check which is right.", side, _facts(items))
    return builds


def _verdict(evidence: list[_Evidence]) -> str | None:
    """The build on which the weightiest evidence agrees."""
    most = max((item.weight for item in evidence), default=0)
    builds = {item.build for item in evidence if item.weight == most}
    return builds.pop() if len(builds) == 1 else None


def _facts(evidence: Iterable[_Evidence]) -> str:
    return "; ".join(item.fact for item in evidence)


def _from_markers(annotation: pd.DataFrame) -> list[_Evidence]:
    """The build that over two thirds of the marker genes present fit. Real names at made-up positions show none."""
    by_name = {name: marker for marker in _MARKERS for name in marker[1:3]}
    names = [gene[:_ENSEMBL_ID_LENGTH] if gene.startswith("ENSG0") else gene for gene in annotation["gene_id"].tolist()]
    rows = [row for row, name in enumerate(names) if name in by_name]
    present = annotation.iloc[rows][["chrom", "start", "end"]].itertuples(index=False)
    seen = set()
    fits: dict[str, dict[str, str]] = {build: {} for build in _BUILDS}
    for row, (chrom, start, end) in zip(rows, present, strict=True):
        chromosome, _, symbol, *kilobases = by_name[names[row]]
        seen.add(symbol)
        for build, tss in zip(_BUILDS, kilobases, strict=True):
            if chromosome_key(chrom) == chromosome and start - _MARKER_SLACK <= 1000 * tss <= end + _MARKER_SLACK:
                fits[build][symbol] = f"{symbol} is at {chrom}:{start:,}"
    return [
        _Evidence(_POSITIONS, build, f"{next(iter(facts.values()))}; {len(facts)} of {len(seen)} marker genes fit")
        for build, facts in fits.items()
        if 3 * len(facts) > 2 * len(seen)
    ]


def _from_lengths(lengths: Mapping[str, int]) -> list[_Evidence]:
    facts: dict[str, str] = {}
    for name, length in lengths.items():
        for build, known in zip(_BUILDS, _known_lengths(name), strict=False):
            if length == known:
                facts.setdefault(build, f"chromosome {name} is declared {length:,} bases long")
    return [_Evidence(_DECLARED, build, fact) for build, fact in facts.items()]


def _from_remarks(remarks: Iterable[str]) -> list[_Evidence]:
    """The builds that headers and IDs name. In "hg19 lifted to hg38", only the last one counts."""
    facts: dict[str, str] = {}
    for remark in remarks:
        current = _LIFTED_TO.split(remark.lower())[-1]
        for build, pattern in _NAMES.items():
            if pattern.search(current):
                facts.setdefault(build, f"the file says {remark.strip()[:200]!r}")
    return [_Evidence(_REMARK, build, fact) for build, fact in facts.items()]


def _from_ends(last_positions: Mapping[str, int]) -> list[_Evidence]:
    """Chromosomes that run past one build's end and stop close to the other's, as real ones do."""
    facts: dict[str, list[str]] = {}
    for name, position in last_positions.items():
        if not (lengths := _known_lengths(name)):
            continue
        (short, excluded), (long, build) = sorted(zip(lengths, _BUILDS, strict=True))
        if position > long:
            return []  # another genome, or made-up positions
        if position > max(short, long - _NEAR_END):
            facts.setdefault(build, []).append(f"position {name}:{position:,} is past the end in {excluded}")
    if len(facts) > 1:
        return []
    # One chromosome may owe its end to a stray record.
    return [_Evidence(_POSITIONS if len(ends) > 1 else _DECLARED, build, ends[0]) for build, ends in facts.items()]


def _known_lengths(name: str) -> tuple[int, ...]:
    """A human chromosome's length in each of _BUILDS. Empty for any other sequence."""
    return _LENGTHS.get(chromosome_key(chromosome_name(name)), ())
