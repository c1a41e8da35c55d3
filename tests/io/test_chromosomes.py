import pandas as pd
import pytest

from cellqtl.io.chromosomes import has_plink_codes
from cellqtl.io.genes.annotation import locate_genes

MB = 1_000_000


def genes_on(*chroms, gene_id="G"):
    return pd.DataFrame({"gene_id": gene_id, "chrom": chroms, "end": MB})


@pytest.mark.parametrize(
    ("variant_ends", "annotation", "expected"),
    [
        ({"22": 50 * MB, "23": 155 * MB, "24": 57 * MB, "25": 155 * MB, "26": 16_500}, genes_on("22", "X", "MT"), True),
        ({"23": 155 * MB, "25": 2 * MB}, genes_on("22", "23"), True),
        ({"X": 155 * MB}, genes_on("23", "24"), True),
        ({"23": 169 * MB}, genes_on("19", "X", gene_id="ENSMUSG01"), True),
        ({"23": 52 * MB, "chr29": 0}, None, False),
        ({"23": 46 * MB, "25": 37 * MB}, None, False),
        ({"26": 44 * MB}, None, False),
        ({"24": 42 * MB, "X": 140 * MB}, None, False),
        ({"23": MB}, genes_on("23", "25"), False),
        ({"23": MB}, genes_on("23", "X"), False),
        ({"23": MB, "X": MB}, genes_on("23"), False),
        ({"23": MB}, genes_on("23", "24", gene_id="ENSORLG01"), False),
    ],
)
def test_plinks_codes_are_told_from_autosomes(variant_ends, annotation, expected):
    assert has_plink_codes(variant_ends, annotation) is expected


def test_a_symbol_on_autosomes_23_and_24_is_no_pair_of_x_and_y():
    annotation = genes_on("23", "24", "25").assign(gene_name=["a", "a", "b"], start=1, strand="+", tss=1)
    assert locate_genes(["a"], annotation)["status"].tolist() == ["ambiguous_annotation"]
