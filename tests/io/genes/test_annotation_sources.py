"""GFF3, an AnnData's var, and genes whose names collide."""

import numpy as np
import pandas as pd
import pytest
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.genes.annotation import annotation_from_var, locate_genes, read_annotation


def row(feature, attributes, start=101, end=200, strand="-", chrom="1"):
    return f"{chrom}\tsource\t{feature}\t{start}\t{end}\t.\t{strand}\t.\t{attributes}\n"


@pytest.mark.parametrize(
    ("text", "gene_id"),
    [
        (row("gene", "ID=E1.2;gene_id=E1.2;gene_name=A%3BB") + row("exon", "Parent=T;gene_id=E1.2", 1), "E1.2"),
        (row("chromosome", "ID=chromosome:1", 1) + row("ncRNA_gene", "ID=gene:E1;Name=A%3BB") + "###\n", "E1"),
        (row("pseudogene", "ID=gene:E1;Name=A%3BB") + row("pseudogene", "ID=transcript:T;Parent=gene:E1"), "E1"),
        (row("processed_transcript", "ID=gene:E1;Name=A%3BB;gene_id=E1") + row("biological_region", "."), "E1"),
        (row("pseudogene", "ID=gene0;Name=A%3BB;gbkey=Gene;gene=A%3BB", chrom="NC_000001.11"), "A;B"),
        (row("gene", "ID=E1;Name=A%3BB") + "##FASTA\n>1\tgene\t\nACGT", "E1"),
        (row("mRNA", "ID=T;geneID=E1;gene_name=A%3BB") + row("exon", "Parent=T", 150), "E1"),
    ],
)
@pytest.mark.parametrize("name", ["genes.gff3.gz", "genes.txt"])
def test_gff3_dialects_give_the_gene_with_its_minus_strand_tss(tmp_path, name, text, gene_id):
    genes = read_annotation(saved(tmp_path, "##gff-version 3\n" + text, name))
    assert genes.to_numpy().tolist() == [[gene_id, "A;B", "1", 101, 200, "-", 200]]


def test_refseq_gtf_gets_usual_chromosome_names(tmp_path):
    text = "".join(row("gene", 'gene_id "a";', chrom=name) for name in ("NC_000023.11", "NC_012920.1", "NT_1.1"))
    assert read_annotation(saved(tmp_path, text))["chrom"].tolist() == ["X", "MT", "NT_1.1"]


def test_gff3_that_is_cut_short(tmp_path, caplog):
    text = row("gene", "ID=E1;Name=A")
    with pytest.raises(InputError, match="middle of a row"):
        read_annotation(saved(tmp_path, text + row("exon", "Parent=T")[:-6], "a.gff3"))
    read_annotation(saved(tmp_path, text[:-1], "a.gff3"))
    assert "cut short" in caplog.text


@pytest.mark.parametrize(
    "positions",
    [
        {"chrom": ["1", "2", None], "start": [101, 301, -1], "end": [200, 400, -1], "strand": ["+", "-", None]},
        {"chr": [1, 2, np.nan], "Start": [101, 301, np.nan], "End": [200, 400, np.nan], "Strand": [1, -1, np.nan]},
        {
            "chromosome_name": pd.Categorical(["1", "2", "nan"]),
            "start_position": pd.array([101, 301, None], "Int64"),
            "end_position": pd.Categorical(["200", "400", None]),
            "strand": pd.Categorical([1, -1, None]),
        },
    ],
)
def test_var_gives_the_same_genes_as_a_file(tmp_path, positions):
    var = pd.DataFrame({"feature_id": list("xyz"), "gene_id": list("abc"), "symbol": list("ABC"), **positions})
    text = "gene_id symbol chrom start end strand\na A 1 101 200 +\nb B 2 301 400 -\n"
    genes = annotation_from_var(var.set_axis(list("AAC")), "cells.h5ad")
    pd.testing.assert_frame_equal(genes, read_annotation(saved(tmp_path, text)))
    assert genes["tss"].tolist() == [101, 400]


@pytest.mark.parametrize("positions", [{}, {"chrom": ["1"], "start": [np.nan], "end": [np.nan]}])
def test_var_without_positions_asks_for_genes(positions):
    with pytest.raises(InputError, match=r"cells\.h5ad.*'gene_id', 'mean'.*--genes"):
        annotation_from_var(pd.DataFrame({"gene_id": ["a"], "mean": [1.0], **positions}), "cells.h5ad")


@pytest.fixture
def annotation(tmp_path):
    text = "gene_id symbol chrom start end\nENSG1.4 A 1 10 20\nENSG2.1 A 2 30 40\nENSG3.1 B 3 50 60\n"
    return read_annotation(saved(tmp_path, text))


def test_alternative_ids_go_first_and_tell_repeated_symbols_apart(annotation, caplog):
    located = locate_genes(["A", "A", "B", "C"], annotation, alternative_ids=["ENSG2", "ENSG1", np.nan, "ENSG9"])
    assert located["gene_id"].tolist() == ["A", "A", "B", "C"]
    assert located["chrom"].tolist() == ["2", "1", "3", ""]
    assert not caplog.records


def test_collisions_are_reported_once_each(annotation, caplog):
    located = locate_genes(["A", "B", "ENSG3.7", "A"], annotation)
    assert located["status"].tolist() == ["ambiguous_annotation", "", "", "ambiguous_annotation"]
    shared, ambiguous = caplog.messages
    assert "ENSG3.1 (B, ENSG3.7)" in shared
    assert "A (ENSG1.4, ENSG2.1)" in ambiguous
