import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cellqtl
from cellqtl.cli.main import main
from cellqtl.commands.compare import runs as compare_runs
from cellqtl.commands.compare.checks import check_grid
from cellqtl.commands.compare.grid import build_grid
from cellqtl.commands.compare.settings import CompareSettings
from cellqtl.commands.compare.summary import summarise
from cellqtl.figures.compare import plot_curves, plot_workflows
from cellqtl.io.truth import read_truth
from cellqtl.samples import aggregation, pseudobulk
from cellqtl.simulation.scoring import score
from cellqtl.study import fixed_effects, relatedness

DESIGN = {
    "n_donors": 50,
    "n_genes": 260,
    "cells_per_sample": 25,
    "technology": "demo",
    "cell_types": 1,
    "variants_per_mb": 40,
}
DESIGN |= {"n_chromosomes": 2, "egene_share": 0.3, "bulk": "matched"}
QUICK = {"permutations": 100, "threads": 1, "window": 100_000}
CALLS = Counter()


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return cellqtl.simulate(out=tmp_path_factory.mktemp("cohort"), seed=0, threads=1, **DESIGN)


@pytest.fixture
def inputs(cohort):
    files = {"cells": cohort.cells, "genotypes": cohort.genotypes, "genes": cohort.genes}
    return files | {"donor": "donor", "run": "run", "cell_type": "cell_type"} | QUICK


class Counted:
    """Picklable, since a shared call's key has its function."""

    def __init__(self, module, name):
        self.name, self.function = name, getattr(module, name)

    def __reduce__(self):
        return str, (self.name,)

    def __call__(self, *arguments, **keywords):
        CALLS[self.name] += 1
        return self.function(*arguments, **keywords)


@pytest.fixture
def calls(monkeypatch):
    CALLS.clear()
    for module, name in (
        (aggregation, "build_pseudobulk"),
        (pseudobulk, "normalise_cells"),
        (relatedness, "estimate_kinship"),
        (fixed_effects, "learn_factors"),
        (compare_runs, "map_inputs"),
    ):
        monkeypatch.setattr(module, name, Counted(module, name))
    return CALLS


@pytest.mark.slow
def test_every_gene_has_the_numbers_of_a_separate_run(cohort, inputs, tmp_path, monkeypatch):
    paper = {"preset": "cuomo2021", "n_factors": 3}
    bulk = cellqtl.map(cohort.bulk, genotypes=cohort.genotypes, out=tmp_path / "bulk", permutations=100, threads=1)
    workflows = {
        "defaults": {},
        "defaults, guided": {"reference": str(bulk.folder)},
        "guided first": paper | {"reference": str(bulk.folder)},
        "unguided": paper,
        "loose": paper | {"fdr_method": "bh", "fdr": 0.3},
        "by pairs": paper | {"fdr_method": "local"},
        "no sampling": paper | {"sampling": "none"},
        "median": paper | {"aggregate": "median"},
        "no log": paper | {"log": False},
        "donors": paper | {"by_run": False, "kinship": "ibd"},
        "fewer samples": paper | {"min_cells": 20},
        "shuffled": paper | {"shuffle_donors": True},
        "drawn": paper | {"cells_per_donor": 8},
        "drawn again": paper | {"cells_per_donor": 8, "seed": 5},
        "cells": {"model": "cell-lmm", "n_factors": 3},
    }
    seen, measures = {}, compare_runs.measures

    def keep_genes(run, truth):
        seen[list(workflows)[int(run.folder.name.split("-")[0])]] = run.genes
        return measures(run, truth)

    monkeypatch.setattr(compare_runs, "measures", keep_genes)
    table = cellqtl.compare(out=tmp_path / "grid", workflows=workflows, truth=cohort.truth, **inputs).table
    truth = pd.read_csv(cohort.truth, sep="\t")
    for name, options in workflows.items():
        alone = cellqtl.run(out=tmp_path / name, **inputs | options)
        pd.testing.assert_frame_equal(seen[name], alone.genes, check_exact=True, obj=name)
        pairs = pd.read_parquet(alone.folder / "pairs")
        expected = score(alone.genes, truth, significant_pairs=alone.significant_pairs, pairs=pairs)
        rows = table[table["workflow"] == name].reset_index()
        pd.testing.assert_frame_equal(rows[list(expected)], expected, check_dtype=False)
        assert rows["n_egenes"].sum() == alone.genes["is_egene"].sum()
    assert table["found"].max() > 3
    assert len({genes["q"].sum() for genes in seen.values()}) == len(workflows)


def test_cell_types_keep_their_own_normalisation(inputs, tmp_path):
    options = inputs | {"cell_type": "sex", "n_factors": 1}
    table = cellqtl.compare(out=tmp_path / "grid", vary="aggregate=mean,median", fdr=0.3, **options).table
    alone = cellqtl.run(out=tmp_path / "alone", aggregate="median", fdr=0.3, **options)
    expected = compare_runs.measures(alone, None)
    assert table[list(expected)][2:].to_numpy().tolist() == expected.to_numpy().tolist()


def test_what_is_common_is_done_once(inputs, tmp_path, calls):
    vary = ["aggregate=mean,median", "test=t,lrt", "fdr-method=storey,bh,bonferroni"]
    table = cellqtl.compare(out=tmp_path, vary=vary, n_factors=2, **inputs).table
    assert len(table) == 12
    once = {"build_pseudobulk": 2, "normalise_cells": 1, "estimate_kinship": 1, "learn_factors": 2, "map_inputs": 4}
    assert calls == once


@pytest.mark.slow
def test_a_simulated_grid_resumes_and_its_cohorts_are_those_of_simulate(inputs, tmp_path, calls):
    options = {"design": DESIGN | {"n_donors": [50, 30]}, "vary": "n-factors=0,2", "replicates": 2} | QUICK
    reports = []

    def interrupt(task, done):
        reports.append(done)
        if len(reports) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cellqtl.compare(out=tmp_path / "grid", progress=interrupt, **options)
    resumed = cellqtl.compare(out=tmp_path / "grid", **options)
    again = cellqtl.compare(out=tmp_path / "grid", **options)
    assert calls["map_inputs"] == 8
    assert again.table.equals(resumed.table)
    assert resumed.table.equals(cellqtl.compare(out=tmp_path / "whole", **options).table)
    assert {path.name for path in resumed.folder.glob("[!.]*")} == {
        "compare.tsv",
        "summary.tsv",
        "compare.png",
        "run.json",
    }
    first = resumed.table.query("n_donors == '50' and n_factors == '2' and replicate == 1")
    alone = cellqtl.run(out=tmp_path / "alone", n_factors=2, **inputs).genes
    assert first["n_egenes"].tolist() == alone.groupby("cell_type")["is_egene"].sum().tolist()
    with pytest.raises(cellqtl.InputError, match="different run"):
        cellqtl.compare(out=tmp_path / "grid", **options | {"vary": "n-factors=0,3"})
    with pytest.raises(cellqtl.InputError, match="other flags"):
        cellqtl.compare(out=tmp_path / "grid", model="lmm", **options)

    curves, dots = Figure().subplots(1, 2)
    plot_curves(resumed.summary, "power", curves, along="n_donors")
    plot_workflows(resumed.summary, "power", dots)
    assert [bars[0].get_xdata().tolist() for bars in curves.containers] == [[30, 50]] * 2
    assert sorted(x for bars in dots.containers for x in bars[0].get_xdata()) == sorted(resumed.summary["power"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": "aggregate=sum,mode"}, "'aggregate=mode'.*--aggregate is 'mode'"),
        ({"vary": "agregate=sum"}, "Did you mean 'aggregate'"),
        ({"vary": "aggregate"}, "NAME=A,B"),
        ({"vary": ["maf=0.1", "maf=0.2"]}, "each setting once"),
        ({"vary": "n-donors=50,60"}, "--design"),
        ({"vary": "layer=a,b"}, "same for every workflow"),
        ({"vary": "donor=donor,patient"}, "patient"),
        ({"vary": "reference=none,absent.tsv"}, "absent.tsv"),
        ({"vary": "preset=cuomo2021,xue2023", "preset": "xue2023"}, "both as a flag"),
        ({"replicates": 3}, "simulated cohorts"),
    ],
)
def test_a_fault_anywhere_in_the_grid_stops_it_before_any_work(inputs, tmp_path, options, message):
    with pytest.raises(cellqtl.InputError, match=message):
        cellqtl.compare(out=tmp_path / "out", **inputs | options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "n-donors=50,-1"}, "--n-donors is '-1'"),
        ({"design": "n-donor=50"}, "Did you mean 'n_donors'"),
        ({"vary": "reference=none,bulk"}, "bulk=matched"),
        ({"paper": "aggregation", "aggregate": "sum"}, "sets --aggregate itself"),
        ({"vary": "genes=a.gtf,b.gtf"}, "its own genes"),
        ({"truth": "truth.tsv"}, "goes with --cells"),
    ],
)
def test_so_does_a_fault_in_a_simulated_grid(tmp_path, options, message):
    with pytest.raises(cellqtl.InputError, match=message):
        cellqtl.compare(out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_truth_is_read_as_it_was_saved_and_must_fit_the_cells(cohort, inputs, tmp_path):
    truth, saved = read_truth(cohort.truth), tmp_path / "truth.csv"
    truth.to_csv(saved, index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert read_truth(saved).equals(truth)
    truth[:0].to_csv(saved, index=False)
    null = cellqtl.compare(out=tmp_path / "null", truth=saved, n_factors=0, **inputs).table
    assert null["false_discoveries"].tolist() == null["n_egenes"].tolist() != [0]
    truth.assign(gene_id="other").to_csv(saved, index=False)
    with pytest.raises(cellqtl.InputError, match="the truth of these cells"):
        cellqtl.compare(out=tmp_path / "out", truth=saved, **inputs)


def test_a_workflow_that_cannot_be_mapped_costs_only_its_own_rows(inputs, tmp_path):
    table = cellqtl.compare(out=tmp_path, vary="n-factors=200,2", **inputs).table
    assert set(table["workflow"]) == {"n-factors=2"}
    assert "'n-factors=200' on the design 'given' has no result" in (tmp_path / "run.json").read_text()


def test_the_command_reads_named_workflows_whose_presets_yield_to_flags(inputs, tmp_path, capsys):
    (tmp_path / "w.toml").write_text('["001"]\npreset = "cuomo2021"\n\n["$a_$"]\nn-factors = 0\n')
    flags = [text for name, value in inputs.items() for text in (f"--{name.replace('_', '-')}", str(value))]
    main(["compare", *flags, "--n-factors", "2", "--workflows", str(tmp_path / "w.toml"), "--out", str(tmp_path / "o")])
    assert "\n001 " in capsys.readouterr().out
    grid = json.loads((tmp_path / "o" / "run.json").read_text())["grid"]
    assert [entry["run"]["n_factors"] for entry in grid] == [2, 0]


def test_the_gain_is_paired():
    table = pd.DataFrame({"workflow": list("aaabbb"), "replicate": [1, 2, 3] * 2, "found": [10, 20, 60, 11, 22, 63]})
    labels = {"comparison": "grid", "design": "d"}
    summary = summarise(table.assign(cell_type="T", **labels), [*labels, "workflow"])
    assert summary[["found", "gain"]].to_numpy().tolist() == [[30, 0], [32, 2]]
    np.testing.assert_allclose(summary["found_se"][0], np.sqrt(700 / 3))
    np.testing.assert_allclose(summary["gain_se"], [0, np.sqrt(1 / 3)])


def test_the_papers_workflows_are_all_valid_and_one_runs(tmp_path):
    settings = CompareSettings.resolve(out=tmp_path, paper="all")
    grid = build_grid(settings)
    check_grid(grid, settings)
    assert len({entry.labels["comparison"] for entry in grid}) == 8
    small = {"n_genes": 60, "n_donors": 60, "cells_per_sample": 20}
    summary = cellqtl.compare(out=tmp_path, paper="stepwise", design=small, replicates=1, threads=1).summary
    assert summary["workflow"].tolist()[:4] == ["d-mean", "dr-mean", "+ 1/cells", "+ cfdr"]


def test_the_column_of_cell_types_can_be_varied(inputs, tmp_path):
    summary = cellqtl.compare(out=tmp_path, vary="cell-type=cell_type,sex", n_factors=0, **inputs).summary
    labels = summary[["cell_type_column", "cell_type"]].to_numpy().tolist()
    assert labels == [["cell_type", "type1"], ["sex", "female"], ["sex", "male"]]


@pytest.mark.parametrize(("model", "is_refused"), [("lmm", False), ("lm", False), ("nb", True), ("cell-lmm", True)])
def test_a_workflow_cannot_replace_a_model_that_implied_other_settings(tmp_path, model, is_refused):
    settings = CompareSettings.resolve(out=tmp_path, model=model, vary="model=lm,lmm")
    if is_refused:
        with pytest.raises(cellqtl.InputError, match="both as a flag"):
            build_grid(settings)
    else:
        assert [entry.options["model"] for entry in build_grid(settings)] == ["lm", "lmm"]
