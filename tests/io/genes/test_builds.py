import numpy as np
import pandas as pd
import pytest
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.genes.annotation import read_annotation
from cellqtl.io.genes.builds import require_one_build

GENE = 'chr1\ts\tgene\t100\t200\t.\t+\t.\tgene_id "a";\n'
RPL3_GRCH38 = 'chr22\ts\tgene\t39312882\t39320389\t.\t-\t.\tgene_id "ENSG00000100316.15";\n'
LENGTH_37, LENGTH_38 = {"22": 51304566}, {"chr22": 50818468}


def builds(annotation, *, path=None, lengths=None, hints=(), last=None):
    found = require_one_build(
        annotation_path=path,
        annotation=annotation,
        contig_lengths=lengths or {},
        genotype_hints=hints,
        last_variant_positions=last or {},
    )
    return found["genes"], found["genotypes"]


@pytest.fixture
def check(tmp_path):
    def run(text, **genotypes):
        path = saved(tmp_path, text, "genes.gtf")
        return builds(read_annotation(path), path=path, **genotypes)

    return run


@pytest.mark.parametrize(
    ("header", "build"),
    [
        ("#!genome-build GRCh37.p13", "GRCh37"),
        ("##description: human genome (GRCh38), version 29", "GRCh38"),
        ("##description: human genome (GRCh38), version 38, mapped to GRCh37 with gencode-backmap", "GRCh37"),
        ("##sequence-region NC_000001.11 1 248956422", "GRCh38"),
        ("#!genome-build GRCm38.p6\n##sequence-region 1 1 195471971", None),
    ],
)
def test_headers(check, header, build):
    assert check(f"{header}\n{GENE}") == (build, None)


@pytest.mark.parametrize(
    "genotypes",
    [
        {"lengths": LENGTH_37},
        {"hints": ["file:///ref/hs37d5.fa.gz"]},
        {"hints": ["1_231153_CTT_C_b37"]},
        {"hints": ["hg38ToHg19.over.chain"]},
        {"last": {"22": 51244237}},
        {"lengths": LENGTH_38, "last": {"21": 48119740, "22": 51244237}},
    ],
)
def test_a_mixture_is_refused_with_both_sides_evidence(check, genotypes):
    with pytest.raises(InputError, match=r"genes\.gtf are on GRCh38 \(RPL3 is at.*genotypes are on GRCh37 \(\w"):
        check(RPL3_GRCH38, **genotypes)


def test_stale_remarks_yield_to_stronger_evidence(check):
    assert check("#!genome-build GRCh37\n" + RPL3_GRCH38, lengths=LENGTH_38, hints=["hg19.fa"]) == ("GRCh38", "GRCh38")


def test_evidence_that_ties_is_only_a_warning(check, caplog):
    assert check(RPL3_GRCH38, lengths=LENGTH_38, last={"22": 51244237}) == ("GRCh38", None)
    assert "more than one genome build" in caplog.text


def test_other_genomes_and_made_up_positions_show_no_build(check):
    assert check(GENE, lengths={"1": 10**6}, hints=["sub38", "GRCm38"], last={"22": 51244237}) == (None, None)
    assert check(RPL3_GRCH38, last={"22": 51244237, "19": 61_000_000}) == ("GRCh38", None)
    assert check(RPL3_GRCH38, last={"21": 47_000_000}) == ("GRCh38", None)


def test_real_annotations_show_their_build_on_each_chromosome(public_data):
    gtex = pd.read_csv(public_data / "sumstats/Cells_EBV-transformed_lymphocytes.v8.egenes.txt.gz", sep="\t")
    grch38 = gtex.rename(columns={"gene_chr": "chrom", "gene_start": "start", "gene_end": "end"})
    grch37 = read_annotation(public_data / "annotation/Homo_sapiens.GRCh37.87.bed.gz")
    for genes, prefix, build in [(grch37, "", "GRCh37"), (grch38, "chr", "GRCh38")]:
        for number in range(1, 23):
            assert builds(genes[genes["chrom"] == f"{prefix}{number}"]) == (build, None)
    assert builds(grch38.assign(gene_id=grch38["gene_name"])) == ("GRCh38", None)
    shuffled = grch37.assign(gene_id=np.random.default_rng(0).permutation(grch37["gene_id"]))
    assert builds(shuffled) == (None, None)
