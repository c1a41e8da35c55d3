from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cellqtl.association.clustered import Clusters
from cellqtl.commands.interact.statistics import TraitModel

ORACLE = Path(__file__).parent / "oracles" / "interaction"


def test_single_pairs_have_lme4s_effects_and_about_its_errors():
    samples = pd.read_csv(ORACLE / "samples.tsv", sep="\t").assign(one=1.0)
    clusters, dosages = Clusters(samples["donor"].to_numpy()), samples.groupby("donor")["g"].first().to_numpy()
    ratios = []
    for answer in pd.read_csv(ORACLE / "lme4.tsv", sep="\t").itertuples():
        covariates = samples[["one", "x", answer.trait]].to_numpy()
        model = TraitModel(
            samples[answer.gene].to_numpy(), covariates[:, 0], False, covariates, covariates[:, 2:], clusters
        )
        fit = model.fit_pair(dosages)
        assert fit.values == pytest.approx([answer.beta, answer.difference], abs=1e-5)
        ratios.append(fit.se[1] / answer.se)
    assert ratios == pytest.approx(np.ones(8), abs=0.25)
    assert np.mean(ratios) == pytest.approx(1, abs=0.06)
