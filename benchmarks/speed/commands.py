"""The time of every command and every Python entry point, on a small and a large study.

An analysis that needs only its run's folder is taken from the registry of commands. Any other command needs a row here.
"""

import inspect
import json
import logging
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cellqtl
from benchmarks.shared.measure import Cost, measure
from benchmarks.shared.pages import table
from benchmarks.speed.command_calls import CELL_TYPE, PLOTS, READERS
from benchmarks.speed.command_inputs import COLUMNS, prepare
from cellqtl.registry import ANALYSES, COMMANDS
from cellqtl.settings.base import flag_of

log = logging.getLogger(__name__)

HERE = Path(__file__).parent
CELLQTL = (sys.executable, "-m", "cellqtl")
STUDIES = {
    "small": {"n_donors": 80, "cells_per_sample": 80, "cell_types": 2, "n_genes": 200, "variants_per_mb": 200},
    "large": {"n_donors": 300, "cells_per_sample": 400, "cell_types": 4, "n_genes": 1000, "variants_per_mb": 1000},
}
"""Changes to the demo's design."""

Call = tuple[str, dict[str, Any]]


@dataclass(frozen=True)
class Row:
    label: str
    calls: list[Call]
    """The table shows the time of the slowest of these calls."""
    is_command: bool = True
    """Whether the call is also timed from the command line."""


def analyses_of_a_folder() -> list[str]:
    """The analyses whose only required setting is the run's folder."""
    names = []
    for command in COMMANDS.values():
        required = [name for name, field in command.settings.model_fields.items() if field.is_required()]
        if command.group == ANALYSES and required == ["folder"]:
            names.append(command.name)
    return names


def rows(inputs: Path, out: Path, design: dict[str, Any]) -> list[Row]:
    """The table's rows, in an order in which each finds what it needs in `out`."""

    def row(label: str, note: str = "", /, **options: Any) -> Row:
        return Row(f"`{label}`{note}", [(label.split()[0], options)])

    def python(label: str, names: Sequence[str], **options: Any) -> Row:
        return Row(label, [(name, options) for name in names], is_command=False)

    cells = {"cells": inputs / "cells.h5ad", **COLUMNS}
    genome = {"genotypes": inputs / "genotypes.bed", "genes": inputs / "genes.gtf"}
    pseudobulk, run = out / "samples" / CELL_TYPE, {"folder": out / "run"}
    phenotypes = {"phenotypes": pseudobulk / "phenotypes.tsv.gz", "samples": pseudobulk / "samples.tsv"}
    one_type = ", one cell type"
    first_gene = "SIMG" + "1".zfill(len(str(design.get("n_genes"))))
    further_inputs = [
        row("coloc", **run, gwas=inputs / "gwas.tsv.gz", gwas_trait="quantitative", gwas_sd=1),
        row(
            "interact --with sex",
            one_type,
            folder=out / "map",
            with_="sex",
            traits=pseudobulk / "covariates.tsv",
            scale="log2",
            fdr=0.9,  # so that there is a hit to draw
        ),
        row("replicate", **run, reference=inputs / "reference"),
        row("ase", **run, allele_counts=inputs / "allele_counts.tsv", genotypes=inputs / "phased.vcf"),
    ]
    have_rows = {name for analysis in further_inputs for name, _ in analysis.calls}
    return [
        row("demo", out=out / "demo"),
        row("check", **cells, **genome, out=out / "run"),
        row("run", **cells, **genome, out=out / "run"),
        row("pseudobulk", **cells, out=out / "samples"),
        python("`pseudobulk` of an AnnData", ["pseudobulk"], **cells, in_memory=True, out=out / "from-memory"),
        row("factors", one_type, **phenotypes, out=out / "factors"),
        row("sweep", one_type, **phenotypes, **genome, out=out / "sweep"),
        row("map", one_type, **phenotypes, **genome, out=out / "map"),
        row("map --shard 1/1", **phenotypes, **genome, shard="1/1", out=out / "shards"),
        row("merge", folder=out / "shards"),
        row("fdr --reference", table=out / "run", reference=inputs / "reference", out=out / "guided"),
        *(row(name, **run) for name in analyses_of_a_folder() if name not in have_rows),
        *further_inputs,
        row("report", **run),
        row("plot", **run, gene=first_gene, out=out / "gene.png"),
        row("export --format tensorqtl", one_type, folder=out / "map", format="tensorqtl"),
        row("export --format eqtl-catalogue", one_type, folder=out / "map", format="eqtl-catalogue"),
        row("export --format mashr", **run, format="mashr"),
        row("simulate", **design, out=out / "simulated"),
        row("compare", ", two corrections", **cells, **genome, vary="fdr-method=storey,bh", out=out / "compared"),
        row("cache", cache=out / "cache"),
        python("`open`, and a result's slowest method", ["open", *READERS], **run),
        python("a cell type of a `Pseudobulks`", ["Pseudobulks[cell type]"], folder=out / "samples"),
        python(f"the slowest of {len(PLOTS)} `plots`, as PNG", list(PLOTS), folder=out / "guided"),
        python("`plots.interaction`, as PNG", ["interaction"], folder=out / "map"),
    ]


def untimed(listed: Sequence[Row]) -> set[str]:
    """The commands, and the public functions, methods and plots, that these rows leave out."""
    public = {name for name in cellqtl.__all__ if inspect.isfunction(getattr(cellqtl, name))} | {*cellqtl.plots.__all__}
    for result_class in (cellqtl.Result, cellqtl.Pseudobulks, cellqtl.LatentFactors):
        public |= {f"{result_class.__name__}.{name}" for name in vars(result_class) if not name.startswith("_")}
    return public - {name.partition("(")[0] for row in listed for name, _ in row.calls}


def as_command(name: str, options: dict[str, Any]) -> list[object]:
    words: list[object] = [*CELLQTL, name]
    for option, value in options.items():
        words += [value] if option in ("folder", "table") else [flag_of(option), value]
    return words


def in_python(calls: Sequence[Call], out: Path, cores: Sequence[int]) -> Cost:
    """The wall time of the slowest call, and the memory of the process."""
    job, seconds = out / "job.json", out / "seconds.json"
    job.write_text(json.dumps(calls, default=str))
    cost = measure([sys.executable, HERE / "command_calls.py", job, seconds], cores=cores, log=out / "log.txt")
    return replace(cost, wall_seconds=max(json.loads(seconds.read_text()).values()))


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def time_study(folder: Path, size: str, cores: Sequence[int], *, first: bool) -> dict[str, list[Cost | None]]:
    """By row: the command's cost and the function's. The demo has one size, so only the `first` study has it."""
    design, inputs = {"technology": "demo"} | STUDIES[size], folder / size
    prepare(inputs, design, threads=len(cores))
    listed = rows(inputs, out := emptied(folder / "out"), design)
    if first:
        log.info("An untimed round, to fill the compile cache")
        in_python([call for row in listed for call in row.calls], out, cores)
    else:
        listed = [row for row in listed if row.label != "`demo`"]
    log.info("The %s study, from the command line", size)
    emptied(out)
    as_commands = {
        row.label: measure(as_command(*row.calls[0]), cores=cores, log=out / "log.txt")
        for row in listed
        if row.is_command
    }
    log.info("The %s study, from Python", size)
    emptied(out)
    return {row.label: [as_commands.get(row.label), in_python(row.calls, out, cores)] for row in listed}


def time_starts(out: Path, cores: Sequence[int]) -> dict[str, list[Cost | None]]:
    def cost(*command: object) -> Cost:
        return measure(command, cores=cores, log=out / "log.txt")

    first = ["env", f"NUMBA_CACHE_DIR={out / 'compiled'}", *as_command("demo", {"out": out / "demo"})]
    return {
        "`--help`; `import cellqtl`": [cost(*CELLQTL, "--help"), cost(sys.executable, "-c", "import cellqtl")],
        "the first `demo`, which compiles": [cost(*first), None],
    }


def describe(folder: Path, size: str) -> str:
    counts, design = json.loads((folder / size / "run.json").read_text())["simulated"], STUDIES[size]
    return (
        f"The {size} study has {counts['donors']} donors, {counts['cells']:,} cells of {design['cell_types']} types, "
        f"{counts['genes']:,} genes and {2 * design['variants_per_mb']:,} variants a window."
    )


def paragraphs(work: Path, *, cores: Sequence[int], sizes: Sequence[str] = tuple(STUDIES)) -> Iterator[str]:
    """What was measured, and its table. Inputs are kept under `work`."""
    folder = work.absolute() / "commands"
    if missing := untimed(rows(folder, folder, {})):
        raise LookupError(f"{Path(__file__).name} has no row for {', '.join(sorted(missing))}.")
    studies = [time_study(folder, size, cores, first=size == sizes[0]) for size in sizes]
    studies[0] = time_starts(emptied(folder / "out"), cores) | studies[0]
    shutil.rmtree(folder / "out")
    yield " ".join(
        [
            "Wall seconds of one run, with the process's peak MiB in brackets. A command is timed as a whole process,",
            "and a Python call from when cellqtl is imported.",
            *(describe(folder, size) for size in sizes),
        ]
    )
    table_rows = []
    for label in studies[0]:
        cells = {"call": label}
        for size, study in zip(sizes, studies, strict=True):
            command_cost, python_cost = study.get(label, [None, None])
            cells |= {f"{size}, command": describe_cost(command_cost), f"{size}, Python": describe_cost(python_cost)}
        table_rows.append(cells)
    yield table(table_rows)


def describe_cost(cost: Cost | None) -> str:
    return f"{cost.wall_seconds:.2f} ({cost.peak_bytes / 2**20:,.0f})" if cost else ""
