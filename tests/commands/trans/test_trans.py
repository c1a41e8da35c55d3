import numpy as np
import pandas as pd
import pytest
from small_study import pairs_of

import cellqtl
from cellqtl.commands.trans import scan as trans_scan
from cellqtl.commands.trans.show import summary
from cellqtl.errors import InputError


def test_pairs_are_those_of_a_wide_cis_scan(study):
    wide = pairs_of(study.map(window=10**7))
    found = cellqtl.trans(study.map(window=10**5).folder, distance=10**6, threshold=1)
    assert sum(counts["n_tests"] for counts in found.record["cell_types"].values()) == len(found.pairs)
    near = found.pairs.query("chrom == gene_chrom")
    both = wide[wide["tss_distance"].abs() > 10**6].merge(near, on=["gene_id", "variant_id", "effect_allele"])
    assert len(both) == len(near) == (wide["tss_distance"].abs() > 10**6).sum() > 1000
    for name in ("beta", "se", "p_nominal"):
        np.testing.assert_allclose(both[f"{name}_x"], both[f"{name}_y"], rtol=1e-3, atol=1e-6)


def test_a_planted_effect_is_found_from_leads_and_lists(study, tmp_path, caplog):
    donor = [study.donors.index(name) for name in study.samples["donor"]]
    study.phenotypes.loc["G22"] -= 4 * study.calls[study.causal[0], donor]
    study.phenotypes.iloc[1, :60] = 0
    run, variant = study.map(), f"v{study.causal[0]}"
    found = cellqtl.trans(run.folder, leads=True)
    assert set(found.significant["gene_id"]) == {"G22"}
    assert set(found.pairs["variant_id"]) <= set(run.genes.query("is_egene")["variant_id"])
    assert [counts["n_sparse_genes"] for counts in found.record["cell_types"].values()] == [1]
    assert "Trans-eQTLs" in (run.folder / "report.html").read_text()
    assert "cannot be shown" not in caplog.text

    listed = tmp_path / "ids.txt"
    listed.write_bytes(f'\ufeffvariant_id\r\n"{variant}" \r\n\r\nrs0\r\n{variant}'.encode())
    found = cellqtl.trans(run.folder, variants=listed, overwrite=True)
    assert found.significant[["gene_id", "variant_id"]].to_numpy().tolist() == [["G22", variant]]
    assert "1 of the 2 variants" in caplog.text
    for text, message in (("rs0", "No ID in"), ("v1\t5", "2 fields"), ("\n", "no variant IDs")):
        listed.write_text(text)
        with pytest.raises(InputError, match=message):
            cellqtl.trans(run.folder, variants=listed, overwrite=True)


def test_a_resumed_scan_on_other_threads_gives_the_same_bytes(study, tmp_path, monkeypatch):
    monkeypatch.setattr(trans_scan, "VARIANTS_PER_CHECKPOINT", 200)
    run = study.map()
    whole = cellqtl.trans(run.folder, threshold=1e-2, threads=2, out=tmp_path / "whole")

    def interrupt(task, done):
        if "trans" in task and done == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cellqtl.trans(run.folder, threshold=1e-2, threads=1, progress=interrupt)
    monkeypatch.delattr(trans_scan, "_test_block")
    cellqtl.trans(run.folder, threshold=1e-2, threads=1)
    assert len(whole.pairs) > 20
    assert (run.folder / "trans_pairs.tsv.gz").read_bytes() == (whole.folder / "trans_pairs.tsv.gz").read_bytes()


def test_no_egenes_give_an_empty_table(study, caplog):
    found = cellqtl.trans(study.map(fdr=1e-200).folder, leads=True)
    assert found.pairs.empty
    assert "p_robust" in found.pairs
    assert "no eGene's lead variant" in next(summary(found))
    assert "cannot be shown" not in caplog.text


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("lmm", {"distance": 10}, "inside the run's"),
        ("lm", {}, "repeated donors"),
        ("spearman", {}, "one of: lmm, lm, pearson."),
    ],
)
def test_wrong_analyses_are_refused(study, model, options, message):
    with pytest.raises(InputError, match=message):
        cellqtl.trans(study.map(model=model).folder, **options)


@pytest.mark.parametrize("kinship", ["none", "file"])
def test_ancestry_outside_the_model_is_named(study, kinship):
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(0.2, 0.8, (len(study.calls), 2)).repeat(30, axis=1)
    study.calls = rng.binomial(2, frequencies).astype(np.float32)
    files = {"kinship": kinship}
    if kinship == "file":
        files["kinship"] = study.folder / "kinship.tsv"
        centred = study.calls - study.calls.mean(axis=1, keepdims=True)
        pd.DataFrame(np.cov(centred.T), study.donors, study.donors).to_csv(files["kinship"], sep="\t")
    warnings = cellqtl.trans(study.map(**files).folder).record["warnings"]
    assert any("structure that the model lacks" in text for text in warnings) == (kinship == "none")
