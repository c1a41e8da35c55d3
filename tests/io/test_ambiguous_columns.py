"""Columns whose names mean one thing in one tool's tables and another elsewhere."""

import numpy as np
import pandas as pd
import pytest
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.gene_results import read_gene_results
from cellqtl.io.genes.annotation import read_annotation
from cellqtl.io.sumstats.gwas_effects import effect_batches
from cellqtl.io.sumstats.gwas_layouts import open_gwas


@pytest.mark.parametrize(
    ("header", "row", "beta", "has_effects"),
    [
        ("A B OR SE", "A G 0.5 0.34657", np.log(0.5), True),
        ("A B Z", "A G -2", -1, False),
        ("b se", "-0.2 0.1", -0.2, True),
        ("beta standard_error z", "NA NA -2", -1, False),
        ("beta standard_error z", "-0.2 0.1 -2", -0.2, True),
    ],
)
def test_a_gwas_has_its_effects_in_the_column_that_holds_them(tmp_path, header, row, beta, has_effects):
    gwas = open_gwas(saved(tmp_path, f"SNP effect_allele {header}\nrs1 G {row}\n"))
    rows = pd.concat(effect_batches(gwas.table))
    np.testing.assert_allclose(rows[["beta", "z"]], [[beta, -2]], rtol=1e-4)
    assert gwas.has_effects == has_effects


def test_a_gwas_keeps_effects_that_start_far_down_the_file(tmp_path):
    rows = "rs1\tG\tNA\tNA\t-2\n" * 150_000 + "rs2\tG\t-0.2\t0.1\t-2\n"
    assert open_gwas(saved(tmp_path, "SNP\teffect_allele\tbeta\tstandard_error\tz\n" + rows)).has_effects


@pytest.mark.parametrize("other", ["significant", "7.3"])
def test_an_unrelated_column_of_gene_results_is_only_passed_on(tmp_path, other):
    written, genes = read_gene_results(saved(tmp_path, f"gene_id,p_gene,p_value\nA,0.01,{other}\n"))
    assert genes.columns.tolist() == ["cell_type", "gene_id", "p_gene"]
    assert written["p_value"].tolist() == [other]
    with pytest.raises(InputError, match=other):
        read_gene_results(saved(tmp_path, f"gene_id,p_gene,p_nominal\nA,0.01,{other}\n"))


def test_the_eqtl_catalogues_gene_metadata_is_an_annotation(tmp_path):
    lines = [
        "phenotype_id quant_id group_id gene_id chromosome gene_start gene_end strand gene_name gene_type "
        "gene_version phenotype_pos phenotype_gc_content phenotype_length",
        "ENSG1 ENSG1 ENSG1 ENSG1 X 1000 2000 -1 A protein_coding 14 2000 40.4 535",
        "ENSG2 ENSG2 ENSG2 ENSG2 20 3000 5000 1 B lincRNA 5 3000 39.85 1207",
    ]
    genes = read_annotation(saved(tmp_path, "\n".join(lines).replace(" ", "\t")))
    assert genes.to_numpy().tolist() == [
        ["ENSG1", "A", "X", 1000, 2000, "-", 2000],
        ["ENSG2", "B", "20", 3000, 5000, "+", 3000],
    ]
