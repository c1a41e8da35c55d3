import numpy as np
import pandas as pd
import pytest
from state_study import StateStudy, interact

import cellqtl
from cellqtl import plots
from cellqtl.errors import InputError

EXPRESSION = ["expression_0", "expression_1", "expression_2"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    study = StateStudy(tmp_path_factory.mktemp("interactions"))
    return study.run(study.folder / "run", cell_type="stage")


@pytest.mark.parametrize(
    ("with_", "gene", "options", "cell_types"),
    [
        ("hours", "time_course_major", {"baseline": 0}, ["early", "late"]),
        ("pseudotime", "peak_minor", {"pool": ["early", "late"]}, ["early + late"]),
    ],
)
def test_a_hit_is_drawn_with_the_tables_values(run, tmp_path, with_, gene, options, cell_types):
    effects = interact(run, with_, **options).effects.query("gene_id == @gene").reset_index(drop=True)
    cellqtl.plot(run.folder, gene=gene, out=tmp_path / "gene.svg", source_data=True, threads=1)
    for name in cell_types:
        assert f"{name}: the effect of {gene} depends on {with_}" in (tmp_path / "gene.svg").read_text()
    source = pd.read_csv(tmp_path / "gene.source_interaction.tsv", sep="\t")
    assert source.columns.tolist() == effects.columns.tolist()
    np.testing.assert_allclose(source[["beta", "beta_se", *EXPRESSION]], effects[["beta", "beta_se", *EXPRESSION]])

    rows = effects[effects["cell_type"] == cell_types[-1]]
    ax = plots.interaction(run, "late", gene)
    assert [line.get_label() for line in ax.lines] == ["A/A", "A/G", "G/G"]
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], rows[EXPRESSION].T)
    if "level" in rows:
        assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "2", "16"]
        assert ax.get_xlabel() == "hours (baseline: 0)"
    else:
        np.testing.assert_allclose(ax.lines[0].get_xdata(), rows["position"])
    (intervals,) = plots.interaction(run, "late", gene, effect=True).collections
    expected = [[beta - 1.96 * se, beta + 1.96 * se] for beta, se in zip(rows["beta"], rows["beta_se"], strict=True)]
    np.testing.assert_allclose(np.array(intervals.get_segments())[..., 1], expected)
    with pytest.raises(InputError, match="no interaction of none_minor"):
        plots.interaction(run, "late", "none_minor")


def test_a_hit_without_levels_leaves_the_usual_figure(run, tmp_path):
    assert interact(run, "cell-type").tests["is_interaction"].any()
    cellqtl.plot(run.folder, gene="rising_minor", out=tmp_path / "gene.svg", source_data=True, threads=1)
    assert "depends on" not in (tmp_path / "gene.svg").read_text()
    assert not (tmp_path / "gene.source_interaction.tsv").exists()
