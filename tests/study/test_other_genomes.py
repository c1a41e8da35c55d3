import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small_study import pairs_of


def mapped_on(study, variants, genes):
    """The study with its two chromosomes renamed."""
    study.chroms = np.repeat(variants, len(study.chroms) // 2)
    study.genes["chrom"] = np.repeat(genes, len(study.genes) // 2)
    return study.map(permutations=0, model="lm", hwe=0)


@pytest.mark.parametrize("names", [["23", "25"], ["23", "X"], ["24", "26"]])
def test_autosomes_past_22_stay_apart(study, names):
    expected = mapped_on(study, ["1", "2"], ["1", "2"]).genes
    result = mapped_on(study, names, names)
    first = result.genes["chrom"] == names[0]
    pd.testing.assert_series_equal(result.genes["n_variants"], expected["n_variants"])
    pd.testing.assert_series_equal(result.genes["p_nominal"][first], expected["p_nominal"][first])
    assert set(result.pairs(region=names[0])["chrom"]) == {names[0]}


@pytest.mark.parametrize(("variants", "genes"), [("23", "chrX"), ("X", "23"), ("23", "23")])
def test_plinks_23_is_x_in_a_human_study(study, variants, genes):
    result = mapped_on(study, ["1", variants], ["1", genes])
    assert (result.genes["status"] == "tested").all()
    assert set(result.pairs(region="X")["chrom"]) == {variants}


def test_the_recipe_for_tensorqtl_tests_its_window_around_whole_genes(study):
    """tensorQTL counts a BED's start from 1, and takes from start - window to end + window, both included."""
    manual = (Path(__file__).parents[2] / "docs" / "start" / "migrating.md").read_text()
    anchor = re.search(r"--model lm .*--anchor (\w+)", manual)[1]
    bed = pd.DataFrame({"#chr": "1", "start": [99_999, 200_000], "end": [400_000, 205_000]}, ["G0", "G1"])
    bed = bed.assign(gene_id=bed.index).join(study.phenotypes)
    study.phenotypes, study.genes = bed.set_index("#chr"), None
    pairs = pairs_of(study.map(anchor=anchor, window=50_000, maf=0, hwe=0, permutations=0))
    varying = study.positions[(study.chroms == "1") & (study.calls.std(axis=1) > 0)]
    for gene in bed.itertuples():
        expected = varying[(varying >= gene.start + 1 - 50_000) & (varying <= gene.end + 50_000)]
        assert pairs["pos"][pairs["gene_id"] == gene.gene_id].tolist() == expected.tolist()
