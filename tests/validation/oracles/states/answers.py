"""Writes glmm.tsv: glmmTMB's slopes of planted pairs. Run it from the repository's root, with that on PYTHONPATH."""

import shutil
from pathlib import Path

from benchmarks.shared.script import scratch_folder
from benchmarks.states.peers import fit_mixed_models, small_cohort

HERE = Path(__file__).parent

with scratch_folder() as folder:
    cohort = small_cohort(folder)
    fits = fit_mixed_models(cohort, cohort.dynamic.head(20), folder, cores=[0])
    fits.drop(columns="seconds").to_csv(HERE / "glmm.tsv", sep="\t", index=False, float_format="%.5g")
    shutil.copy(folder / "glmm_version.txt", HERE)
