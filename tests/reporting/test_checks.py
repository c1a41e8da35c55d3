"""The report's first screen: its checks, its negative controls, and the meaning of its effects."""

import html
import json
import re

import numpy as np
import pytest
from fabricated_runs import fabricate
from report_contents import listed, prose

import cellqtl
from cellqtl.commands.run.show import summary
from cellqtl.figures.chart import shortened
from cellqtl.reporting.checks import histogram_fault
from cellqtl.results.files import plain_names


def page_of(result, **changes):
    (result.folder / "run.json").write_text(json.dumps(result.record | changes))
    return html.unescape(prose(cellqtl.report(result.folder).read_text()))


def outcomes(page):
    return {name: outcome for outcome, name in re.findall(r'">([a-z ]+)</b><span><b>(.+?)\. </b>', page)}


def test_a_check_without_the_means_has_not_passed(study):
    assert outcomes(page_of(study.map())) == {
        "Sample swaps": "not possible",
        "Genome builds": "not possible",
        "Shape of the p-values": "not possible",
        "Enough donors": "passed",
    }


@pytest.mark.parametrize(
    ("n_flagged", "n_with_power", "outcome"), [(0, 80, "passed"), (0, 45, "not possible"), (4, 80, "failed")]
)
def test_the_swap_check_passes_only_if_it_had_the_power(study, n_flagged, n_with_power, outcome):
    swaps = {"n_flagged": n_flagged, "n_samples": 80, "n_samples_with_power": n_with_power, "note": ""}
    assert outcomes(page_of(study.map(), sample_swaps=swaps))["Sample swaps"] == outcome


def test_builds_and_p_values_can_pass(study, tmp_path):
    result = fabricate(study.map(), tmp_path / "many", ["a"], 1000, 0.2)
    found = outcomes(page_of(result, builds={"genes": "GRCh38", "genotypes": "GRCh38"}))
    assert found["Genome builds"] == found["Shape of the p-values"] == "passed"


def test_misshapen_p_values_are_a_problem_and_sound_ones_are_not():
    uniform = np.random.default_rng(0).uniform(size=5000)
    assert histogram_fault(uniform) is None
    assert histogram_fault(np.append(uniform, np.full(9000, 1e-5))) is None
    assert "missing eQTLs" in histogram_fault(uniform**0.6)
    assert "too small" in histogram_fault(uniform * 0.8)


def test_a_run_without_egenes_names_the_genome_build(study):
    study.phenotypes[:] = np.random.default_rng(1).normal(size=study.phenotypes.shape)
    page = page_of(study.map(fdr=1e-4))
    assert "<h1>No eGenes</h1>" in page
    assert "different genome builds" in page


def test_a_negative_control_says_so_and_whether_it_passed(study):
    control = study.map(shuffle_donors=True, fdr=1e-4)
    page = page_of(control)
    assert "<h1>Negative control: passed</h1>" in page
    assert not re.search("labels|Read this first", page)
    assert "shuffled genotypes: passed" in " ".join(summary(control))
    # Real eQTLs stand in for the false ones of a control that fails.
    real = study.map()
    assert "<h1>Negative control: failed</h1>" in page_of(real, settings=control.record["settings"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fdr": 0.1, "fdr_method": "bonferroni"}, "FDR of 0.1 (Bonferroni's correction)"),
        ({"fdr_method": "storey"}, "FDR of 0.05 (Benjamini-Hochberg)"),  # too few genes for Storey's method
        ({}, "in standard deviations of rank-normalised expression"),
        ({"transform": "none"}, "in the units of the samples' expression"),
    ],
)
def test_the_first_screen_names_the_correction_and_the_unit(study, options, words):
    assert words in page_of(study.map(**options)).partition("<section")[0]


def test_the_allele_that_raises_expression_is_named(study):
    study.phenotypes.iloc[::6] *= -1
    result = study.map()
    calls = listed((result.folder / "report.html").read_text(), "genes").query("result == 'eGene'")
    for call in calls.itertuples():
        dosages = study.calls[int(call.variant_id[1:])]
        rises = np.corrcoef(dosages, study.phenotypes.loc[call.gene_id][: len(dosages)])[0, 1] > 0
        assert call.raising_allele == (call.effect_allele if rises else call.other_allele)
    assert (calls["beta"] > 0).nunique() == 2


@pytest.mark.parametrize("file", ["report_data.json", "gene_plots.parquet", "significant_pairs.tsv.gz"])
def test_a_missing_file_is_named(study, file):
    result = study.map()
    assert "missing or damaged" not in page_of(result)
    (result.folder / file).unlink()
    assert f"{file} is missing or damaged" in page_of(result)


def test_long_names_keep_what_tells_them_apart():
    twins = [f"central memory CD{number}-positive, alpha-beta T cell" for number in (4, 8)]
    longer = [f"{'very ' * 10}{name}{' indeed' * 6}" for name in twins]
    assert shortened([*twins, *longer]) == [*twins, *longer]
    assert len(shortened(longer[:1])[0]) == 64


def test_file_names_keep_what_tells_cell_types_apart():
    expected = {
        "γδ T": "gamma_delta_T",
        "T": "T",
        "naïve B": "naive_B",
        "CD14+ Mono": "CD14_Mono",
        "CD16+ NK": "CD16_pos_NK",
        "CD16- NK": "CD16_neg_NK",
        "巨噬细胞": "巨噬细胞",
        "a/b": "a_b",
        "A b": "A_b-2",
        "..": "cell_type",
    }
    assert plain_names(list(expected)) == expected
