import numpy as np
import pandas as pd
import pytest
from small_study import pairs_of

import cellqtl
from cellqtl.commands.finemap import command as finemap
from cellqtl.commands.finemap.show import summary
from cellqtl.commands.finemap.tables import CREDIBLE_SETS
from cellqtl.errors import InputError


def test_sets_hold_the_causal_variants_and_agree_with_the_table_of_variants(study):
    run = study.map(threads=1)
    sets = cellqtl.finemap(run.folder, threads=1).credible_sets
    assert list(sets)[:7] == ["cell_type", "gene_id", "credible_set", "variant_id", "chrom", "pos", "pip"]
    planted = {(f"G{gene}", f"v{study.causal[gene]}") for gene in range(0, 24, 3)}
    assert len(planted & set(zip(sets["gene_id"], sets["variant_id"], strict=True))) >= 7

    variants = pd.read_parquet(run.folder / "finemap_variants.parquet")
    pairs = pairs_of(run)
    pairs = pairs[pairs["gene_id"].isin(run.genes["gene_id"][run.genes["is_egene"]])]
    shared = list(variants)[:-2]
    pd.testing.assert_frame_equal(variants[shared], pairs[shared].reset_index(drop=True), check_dtype=False, rtol=1e-5)
    for gene_id, own in variants.groupby("gene_id"):
        members = sets[sets["gene_id"] == gene_id]
        log_bf = np.stack(own["log_bf"])
        assert log_bf.shape[1] == members["credible_set"].nunique()
        for number, factors in enumerate(np.exp(log_bf).T, 1):
            inside = own["variant_id"].isin(members["variant_id"][members["credible_set"] == number])
            assert factors[inside].sum() >= 0.95 * factors.sum()
    assert "Fine-mapping" in (run.folder / "report.html").read_text()


def test_an_interrupted_analysis_resumes_to_the_same_bytes_on_other_threads(study, monkeypatch):
    whole, broken = study.map(threads=1).folder, study.map(threads=1).folder
    cellqtl.finemap(whole, threads=2)
    analyse, seen = finemap.fine_map_batch, []

    def failing_once(batch, **options):
        seen.append(batch.genotypes.genes["chromosome"].iat[0])
        if len(seen) == 2:
            raise RuntimeError("interrupted")
        return analyse(batch, **options)

    monkeypatch.setattr(finemap, "fine_map_batch", failing_once)
    with pytest.raises(RuntimeError, match="interrupted"):
        cellqtl.finemap(broken, threads=1)
    cellqtl.finemap(broken, threads=1)
    assert seen == ["1", "2", "2"]
    for name in ("credible_sets.tsv", "finemap_variants.parquet"):
        assert (whole / name).read_bytes() == (broken / name).read_bytes()


def test_no_egenes_give_empty_tables_and_a_sentence(study):
    result = cellqtl.finemap(study.map(threads=1, fdr=1e-200).folder, threads=1)
    assert result.credible_sets.empty
    assert list(result.credible_sets) == CREDIBLE_SETS.names
    assert pd.read_parquet(result.folder / "finemap_variants.parquet").shape == (0, 12)
    assert "no eGenes" in next(summary(result))


@pytest.mark.parametrize(("model", "cause"), [("lm", "repeated donors"), ("spearman", "--model spearman")])
def test_models_that_would_give_wrong_sets_are_refused(study, model, cause):
    with pytest.raises(InputError, match=cause):
        cellqtl.finemap(study.map(threads=1, model=model).folder)
