import numpy as np
import pytest

import cellqtl
from cellqtl.cis import plan
from cellqtl.cli.main import main
from cellqtl.commands.conditional import command
from cellqtl.commands.conditional.tables import SIGNALS
from cellqtl.errors import InputError


def test_a_second_eqtl_is_found_and_single_signals_are_the_runs(study, capsys):
    first = study.causal[3]
    near = [v for v in range(first + 40, first + 150) if abs(study.calls[v].mean() - 1) < 0.4]
    second = min(near, key=lambda v: abs(np.corrcoef(study.calls[[first, v]])[0, 1]))
    study.phenotypes.loc["G3"] -= 2 * study.calls[second][study.samples["donor"].map(study.donors.index)]
    run = study.map(threads=1)
    main(["conditional", str(run.folder), "--threads", "1"])
    assert "have more than one" in capsys.readouterr().out
    assert "Independent signals" in (run.folder / "report.html").read_text()

    result = cellqtl.conditional(run.folder)
    signals, egenes = result.signals, run.genes[run.genes["is_egene"]]
    assert max(result.record["thresholds"].values()) <= 0.05
    assert signals.loc[signals["rank"] == 1, "gene_id"].tolist() == egenes["gene_id"].tolist()
    leads = signals.loc[signals["gene_id"] == "G3", "variant_id"].str.removeprefix("v").astype(int).tolist()
    assert (np.corrcoef(study.calls[[first, second, *leads]])[:2, 2:] ** 2).max(axis=1).min() > 0.7
    single = signals[signals["n_signals"] == 1].merge(egenes, on=["gene_id", "variant_id", "effect_allele", "pos"])
    assert len(single) == (signals["n_signals"] == 1).sum() > 4
    for name in ("beta", "se", "p_nominal", "p_gene", "tss_distance"):
        np.testing.assert_allclose(single[f"{name}_x"].astype(float), single[f"{name}_y"].astype(float), rtol=1e-3)


def test_an_interrupted_command_resumes_to_the_same_bytes(study, tmp_path, monkeypatch):
    run, analyse, calls = study.map(threads=1), command.batch_signals, []
    monkeypatch.setattr(plan, "MOST_GENES", 2)

    def counted(batch, **options):
        calls.append(batch.genotypes.genes["gene_id"].iat[0])
        if len(calls) == 3:
            raise KeyboardInterrupt
        return analyse(batch, **options)

    whole = cellqtl.conditional(run.folder, out=tmp_path / "whole", threads=2)
    monkeypatch.setattr(command, "batch_signals", counted)
    with pytest.raises(KeyboardInterrupt):
        cellqtl.conditional(run.folder, threads=1)
    cellqtl.conditional(run.folder, threads=1)
    assert [calls.count(gene) for gene in calls[:3]] == [1, 1, 2]
    assert (run.folder / SIGNALS.file).read_bytes() == (whole.folder / SIGNALS.file).read_bytes()


def test_no_egenes_give_a_header_and_a_sentence(study, capsys):
    study.phenotypes.iloc[:] = np.random.default_rng(1).normal(size=study.phenotypes.shape)
    run = study.map(threads=1, fdr=0.001)
    main(["conditional", str(run.folder), "--threads", "1"])
    assert "no eGenes" in capsys.readouterr().out
    assert (run.folder / SIGNALS.file).read_text() == "\t".join(SIGNALS.names) + "\n"


def test_a_model_of_counts_is_refused(study):
    run = study.map(threads=1)
    record = run.folder / "run.json"
    record.write_text(record.read_text().replace('"model": "lmm"', '"model": "nb"'))
    with pytest.raises(InputError, match="--model nb"):
        cellqtl.conditional(run.folder)


@pytest.mark.parametrize("model", ["lm", "spearman"])
def test_other_linear_models_invent_few_signals(study, model):
    study.phenotypes = study.phenotypes.iloc[:, :60].set_axis(study.donors, axis=1)
    study.samples = study.covariates = None
    signals = cellqtl.conditional(study.map(threads=1, model=model).folder, threads=1).signals
    assert (signals["rank"] == 1).sum() > 5
    assert (signals["rank"] > 1).sum() <= 2
