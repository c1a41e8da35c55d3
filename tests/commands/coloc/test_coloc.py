import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from small_study import SmallStudy

import cellqtl
from cellqtl.cli.main import main
from cellqtl.commands.coloc import command
from cellqtl.errors import InputError

SHARED, OPPOSED, DISTINCT, NO_HIT, TWO_EQTLS = 3, 6, 9, 15, 18
N_GWAS, POSTERIORS = 5000, [f"pp_h{number}" for number in range(5)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    small, rng = SmallStudy(tmp_path_factory.mktemp("coloc")), np.random.default_rng(1)
    small.calls[:] = rng.binomial(2, 0.4, small.calls.shape)
    donor = [small.donors.index(name) for name in small.samples["donor"]]
    values = rng.normal(size=small.phenotypes.shape)
    values[::3] += 2.5 * small.calls[small.causal[::3]][:, donor]
    values[TWO_EQTLS] += 1.5 * small.calls[small.causal[TWO_EQTLS] + 5, donor]
    small.phenotypes[:] = values
    z = rng.normal(size=len(small.calls))
    z[small.causal[[SHARED, OPPOSED, DISTINCT, TWO_EQTLS]] + [0, 0, 5, 5]] = [8, -8, 8, 8]
    se = 10 / np.sqrt(2 * 0.4 * 0.6 * N_GWAS)
    gwas = pd.DataFrame({"chromosome": small.chroms, "base_pair_location": small.positions, "n": N_GWAS})
    gwas = gwas.assign(effect_allele="G", other_allele="A", beta=-z * se, standard_error=se)
    run = small.map(window=100_000, threads=1)
    cellqtl.finemap(run.folder, threads=1)
    return small, run, gwas


def coloc(study, folder, gwas=None, **options):
    (study[2] if gwas is None else gwas).to_csv(folder / "gwas.tsv", sep="\t", index=False)
    options = {"gwas_trait": "quantitative", "out": folder / "out", "overwrite": True, "threads": 1} | options
    return cellqtl.coloc(study[1].folder, gwas=folder / "gwas.tsv", **options)


def rows(result, gene):
    return result.signals[result.signals["gene_id"] == f"G{gene}"]


def test_tells_shared_from_distinct_variants(study, tmp_path):
    result = coloc(study, tmp_path)
    for gene, hypothesis in {SHARED: 4, OPPOSED: 4, DISTINCT: 3, NO_HIT: 1}.items():
        assert rows(result, gene)["signal"].tolist() == ["gene", "credible_set"]
        assert (rows(result, gene)[f"pp_h{hypothesis}"] > 0.8).all()
        assert (rows(result, gene)["colocalised"] == (hypothesis == 4)).all()
    assert rows(result, TWO_EQTLS)["colocalised"].tolist() == [False, False, True]
    assert set(rows(result, SHARED)["variant_id"]) == {f"v{study[0].causal[SHARED]}"}
    assert [set(rows(result, gene)["direction"]) for gene in (SHARED, OPPOSED)] == [{"higher"}, {"lower"}]
    assert result.record["gwas"]["prior_sd"] == pytest.approx(1.5, rel=0.03)


def test_the_traits_units_change_nothing(study, tmp_path):
    scaled = study[2].assign(beta=study[2]["beta"] / 1000, standard_error=study[2]["standard_error"] / 1000)
    np.testing.assert_allclose(*(coloc(study, tmp_path, g).signals[POSTERIORS] for g in (None, scaled)), rtol=1e-8)
    assert coloc(study, tmp_path, gwas_trait="binary").record["gwas"]["prior_sd"] == 0.2
    assert coloc(study, tmp_path, gwas_sd=2).record["gwas"]["prior_sd"] == 0.3


def test_flags_what_either_side_lacks(study, tmp_path):
    small, _, gwas = study
    peak = gwas.loc[[small.causal[OPPOSED]]].eval("base_pair_location = base_pair_location + 1\nbeta = 2 * beta")
    gaps = [small.causal[SHARED], *range(small.causal[NO_HIT] - 25, small.causal[NO_HIT] + 25)]
    result = coloc(study, tmp_path, pd.concat([gwas.drop(gaps), peak]))
    assert set(rows(result, SHARED)["flag"]) == {"signal_missing,lead_missing"}
    assert set(rows(result, OPPOSED)["flag"]) == {"gwas_peak_missing"}
    assert not rows(result, OPPOSED)["colocalised"].any()
    assert (rows(result, NO_HIT)["n_shared"] == 0).all() and rows(result, NO_HIT)["pp_h4"].isna().all()
    assert set(rows(result, DISTINCT)["flag"]) == {"ok"}


def test_naming_an_input_does_not_make_another_run(study, tmp_path):
    first = coloc(study, tmp_path)
    phenotypes = shutil.copy(next(study[0].folder.glob("*/phenotypes.tsv")), tmp_path)
    assert coloc(study, tmp_path, phenotypes=phenotypes, overwrite=False).record == first.record


def test_never_guesses_the_scale(study, tmp_path):
    with pytest.raises(InputError, match="--gwas-trait binary"):
        coloc(study, tmp_path, gwas_trait="auto")
    with pytest.raises(InputError, match="--gwas-n"):
        coloc(study, tmp_path, study[2].drop(columns="n"))


def test_refuses_a_declared_other_build(study, tmp_path):
    folder = shutil.copytree(study[1].folder, tmp_path / "run")
    (folder / "run.json").write_text(json.dumps(study[1].record | {"builds": {"genes": "GRCh38"}}))
    (tmp_path / "gwas.tsv-meta.yaml").write_text("genome_assembly: GRCh37\n")
    with pytest.raises(InputError, match="on GRCh37, and ours are on GRCh38"):
        coloc((None, cellqtl.open(folder), study[2]), tmp_path)


@pytest.mark.parametrize(("fdr", "said"), [(0.05, "credible sets colocalise"), (1e-200, "no eGenes")])
def test_the_command_fine_maps_first_from_moved_inputs(study, tmp_path, capsys, fdr, said):
    run = study[0].map(window=100_000, threads=1, fdr=fdr, transform="none")
    moved = shutil.move(next(run.folder.parent.glob("*/phenotypes.tsv")), tmp_path)
    study[2].to_csv(tmp_path / "gwas.csv", index=False)
    flags = ["--gwas", str(tmp_path / "gwas.csv"), "--gwas-sd", "10", "--phenotypes", moved, "--threads", "1"]
    assert not main(["coloc", str(run.folder), *flags])
    assert said in capsys.readouterr().out
    assert said in (run.folder / "report.html").read_text()
    table = pd.read_csv(run.folder / "coloc.tsv", sep="\t")
    assert (f"G{SHARED}" in set(table["gene_id"][table["pp_h4"] > 0.8])) == (fdr == 0.05)


def test_an_interrupted_command_resumes_wherever_the_row_groups_end(study, tmp_path, monkeypatch):
    whole = (coloc(study, tmp_path).folder / "coloc.tsv").read_bytes()
    folder = shutil.copytree(study[1].folder, tmp_path / "copy")
    variants = pq.read_table(folder / "finemap_variants.parquet")
    n_first = variants["gene_id"].to_pylist().count(variants["gene_id"][0].as_py())
    with pq.ParquetWriter(folder / "finemap_variants.parquet", variants.schema) as writer:
        for rows in (variants[:n_first], variants[n_first:]):
            writer.write_table(rows, row_group_size=17)
    options = {"gwas": tmp_path / "gwas.tsv", "gwas_trait": "quantitative", "threads": 1}
    real, leads = command.signal_rows, []

    def stopping(gene, lead, *rest, **keywords):
        leads.append(lead)
        if len(leads) == 2:
            raise KeyboardInterrupt
        return real(gene, lead, *rest, **keywords)

    monkeypatch.setattr(command, "signal_rows", stopping)
    with pytest.raises(KeyboardInterrupt):
        cellqtl.coloc(folder, **options)
    cellqtl.coloc(folder, **options)
    assert [leads.count(lead) for lead in leads[:2]] == [1, 2]
    assert (folder / "coloc.tsv").read_bytes() == whole


def test_a_fine_mapping_in_the_first_folder_format_is_used_as_it_is(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "results" / "first_format" / "project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run, gwas = tmp_path / "project" / "run", tmp_path / "project" / "inputs" / "gwas.tsv"
    before = (run / "finemap.json").read_bytes()
    signals = cellqtl.coloc(run, gwas=gwas, gwas_trait="binary", overwrite=True, threads=1).signals
    assert (run / "finemap.json").read_bytes() == before
    assert (signals["signal"] == "gene").sum() == 36
