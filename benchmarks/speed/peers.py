"""`cellqtl map` beside other tools. They take turns, so that a drift in speed falls on both."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.shared import agreement, tools
from benchmarks.shared.jobs import Job, MissingRequirementError
from benchmarks.shared.measure import Cost
from benchmarks.shared.pages import table
from benchmarks.speed.tables import TimedRun, agreement_table, results_table

MANY_PERMUTATIONS = 10_000
OTHER_TOOLS = ("tensorqtl", "localqtl", "jaxqtl")
_TENSORQTL = "tensorQTL, `cis` + `cis_nominal`"
_MIXED_MODEL = "cellqtl, mixed model with kinship and 1/cells"


def in_turns(runs: Sequence[Callable[[], Cost]], repeats: int) -> list[list[Cost]]:
    """Each run's costs, from `repeats` rounds in which every run has one turn."""
    rounds = [[run() for run in runs] for _ in range(repeats)]
    return [list(costs) for costs in zip(*rounds, strict=True)]


def median_seconds(runs: Sequence[Callable[[], Cost]], repeats: int) -> list[float]:
    return [median(cost.wall_seconds for cost in costs) for costs in in_turns(runs, repeats)]


def _mixed_model_run(job: Job, cores: Sequence[int], *flags: object, command: str = "map") -> Callable[[], Cost]:
    flags = (*tools.mixed_model_flags(job), *flags)
    return partial(tools.run_cellqtl, job, job.folder / "cellqtl-other", flags, cores=cores, command=command)


def against_tensorqtl(job: Job, *, python: Path, cores: Sequence[int], repeats: int) -> Iterator[str]:
    theirs, linear = job.folder / "tensorqtl", job.folder / "cellqtl-linear"
    settings: dict[Path, tuple[str, Sequence[object]]] = {
        job.folder / "cellqtl-mixed": (_MIXED_MODEL, tools.mixed_model_flags(job))
    }
    if job.name == "A":
        settings[job.folder / "cellqtl-defaults"] = ("cellqtl, defaults", ())
        settings[linear] = (f"cellqtl `{' '.join(tools.LIKE_TENSORQTL)}`", tools.LIKE_TENSORQTL)
    if job.name == "B":
        auto = ["auto" if flag == job.kinship else flag for flag in tools.mixed_model_flags(job)]
        settings[job.folder / "cellqtl-auto"] = ("cellqtl, the same with `--kinship auto`", auto)
    runs = [partial(tools.run_cellqtl, job, out, flags, cores=cores) for out, (_, flags) in settings.items()]
    in_turns(runs, 1)  # fills the compile cache
    *costs, their_costs = in_turns(
        [*runs, partial(tools.run_tensorqtl, job, theirs, python=python, cores=cores)], repeats
    )

    tensorqtl = TimedRun(_TENSORQTL, their_costs, agreement.tensorqtl_genes(theirs))
    cellqtl = {
        out: TimedRun(label, run_costs, agreement.cellqtl_genes(out))
        for (out, (label, _)), run_costs in zip(settings.items(), costs, strict=True)
    }
    yield job.description
    if job.repeats_donors:
        yield "tensorQTL cannot take repeated samples, so it gets one sample a donor, and cellqtl gets them all."
    yield results_table(tensorqtl, cellqtl.values())


def against_other_tools(job: Job, *, pythons: Mapping[str, Path], cores: Sequence[int], repeats: int) -> Iterator[str]:
    """`pythons` has the Python of each of the `OTHER_TOOLS`."""

    def peer(name: str, run: Callable[..., Cost], **options: object) -> Callable[[], Cost]:
        return partial(run, job, job.folder / f"{name}-other", python=pythons[name], cores=cores, **options)

    ours = _mixed_model_run(job, cores)
    ours()  # fills the compile cache
    runs = [
        peer("tensorqtl", tools.run_tensorqtl),
        peer("localqtl", tools.run_tensorqtl, module="localqtl"),
        peer("jaxqtl", tools.run_jaxqtl),
        ours,
    ]
    costs = in_turns(runs, repeats)
    genes = {
        _TENSORQTL: agreement.tensorqtl_genes(job.folder / "tensorqtl-other"),
        "localQTL, `cis` + `cis_nominal`": agreement.tensorqtl_genes(job.folder / "localqtl-other"),
        "jaxQTL, `cis --acat` + `nominal`": agreement.jaxqtl_genes(job.folder / "jaxqtl-other"),
        _MIXED_MODEL: agreement.cellqtl_genes(job.folder / "cellqtl-other"),
    }
    tensorqtl, *others = (TimedRun(label, cost, genes[label]) for label, cost in zip(genes, costs, strict=True))
    localqtl, jaxqtl = (tools.version_in(pythons[name], name) for name in ("localqtl", "jaxqtl"))
    yield (
        f"Job {job.name} with localQTL {localqtl} and jaxQTL {jaxqtl}. All tools write all pairs. jaxQTL is made for "
        "counts, and has its linear model here. It makes no permutations, since its fit to them stops with an error on "
        "this job; ACAT is its quicker test of a gene."
    )
    yield results_table(tensorqtl, others)


def agreement_with_tensorqtl(job: Job) -> Iterator[str]:
    """Compare the results that `against_tensorqtl` has left in the job's folder."""
    ours, theirs = job.folder / "cellqtl-linear", job.folder / "tensorqtl"
    if not (ours.exists() and theirs.exists()):
        raise MissingRequirementError(
            f"{job.folder} lacks the two tools' results. Measure the section {job.name} first."
        )
    yield agreement_table(
        agreement.compare_pairs(agreement.cellqtl_pairs(ours), agreement.tensorqtl_pairs(theirs, job)),
        agreement.compare_genes(agreement.cellqtl_genes(ours), agreement.tensorqtl_genes(theirs)),
    )


def many_permutations(job: Job, *, python: Path, cores: Sequence[int]) -> Iterator[str]:
    out = job.folder / "tensorqtl-other"
    peer = partial(tools.run_tensorqtl, job, out, python=python, cores=cores, permutations=MANY_PERMUTATIONS)
    ours, theirs = median_seconds([_mixed_model_run(job, cores, "--permutations", MANY_PERMUTATIONS), peer], 1)
    yield (
        f"On job {job.name} with {MANY_PERMUTATIONS:,} permutations for both, in one run, the mixed model takes "
        f"{ours:.1f} s and tensorQTL {theirs:.0f} s: {theirs / ours:.0f} times as long."
    )


def against_matrix_eqtl(jobs: Sequence[Job], *, python: Path, cores: Sequence[int], repeats: int) -> Iterator[str]:
    rows = []
    for job in jobs:
        out = job.folder / "matrix-eqtl.tsv"
        peer = partial(tools.run_matrix_eqtl, job, out, python=python, cores=cores)
        ours, theirs = median_seconds([_mixed_model_run(job, cores, "--permutations", 0, "--no-pairs"), peer], repeats)
        if not job.repeats_donors:
            _require_same_least_p(job, pd.read_table(out, index_col="gene_id")["p_nominal"], cores)
        rows.append(
            {
                "job": job.name,
                "MatrixEQTL s": f"{theirs:.2f}",
                "cellqtl s": f"{ours:.2f}",
                "speed ratio": f"{theirs / ours:.1f}",
            }
        )
    yield (
        f"The mixed model with `--permutations 0 --no-pairs`, against the linear model of MatrixEQTL's Python port, "
        f"pymatrixeqtl {tools.version_in(python, 'pymatrixeqtl')}. The port is handed the decoded `.bed`, which spares "
        "it its text format, and keeps each gene's least p-value."
    )
    yield table(rows)


def _require_same_least_p(job: Job, theirs: pd.Series, cores: Sequence[int]) -> None:
    out = job.folder / "cellqtl-other"
    tools.run_cellqtl(job, out, (*tools.LIKE_TENSORQTL, "--permutations", 0), cores=cores)
    # From the pairs, since a gene's lead need not have its least nominal p-value.
    ours = pd.read_parquet(out / "pairs", columns=["gene_id", "p_nominal"]).groupby("gene_id")["p_nominal"].min()
    np.testing.assert_allclose(np.log(ours), np.log(theirs[ours.index]), rtol=1e-4)


def second_thread(job: Job, *, cores: Sequence[int], repeats: int) -> Iterator[str]:
    def whole_and_mapping(n_cores: int) -> tuple[float, float]:
        whole = _mixed_model_run(job, cores[:n_cores])().wall_seconds
        return whole, json.loads((job.folder / "cellqtl-other" / "run.json").read_text())["seconds"]["mapping"]

    rounds = [[whole_and_mapping(1), whole_and_mapping(2)] for _ in range(repeats)]
    (on_one, mapping_on_one), (on_two, mapping_on_two) = np.median(rounds, axis=0)
    yield (
        f"Job {job.name} takes {on_one:.2f} s on one core and {on_two:.2f} s on two, which is {on_one / on_two:.2f} "
        f"times as fast. Its mapping stage alone is {mapping_on_one / mapping_on_two:.2f} times as fast; most of the "
        "rest is loading libraries and reading inputs."
    )


def choosing_factors(jobs: Sequence[Job], *, cores: Sequence[int], repeats: int) -> Iterator[str]:
    rows = []
    for job in jobs:
        runs = (
            _mixed_model_run(job, cores),
            _mixed_model_run(job, cores, "--n-factors", "auto"),
            _mixed_model_run(job, cores, command="sweep"),
        )
        one, auto, sweep = median_seconds(runs, repeats)
        rows.append(
            {
                "job": job.name,
                "mapping, s": f"{one:.2f}",
                "with `auto`, s": f"{auto:.2f}",
                "sweep, s": f"{sweep:.2f}",
                "sweep over mapping": f"{sweep / one:.1f}",
            }
        )
    yield "The mixed model without factors, with `--n-factors auto`, and a sweep over 0 to 50 factors."
    yield table(rows)
