"""Time every command and every Python entry point on a small and a large study, and print a Markdown table."""

import argparse
import inspect
import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cellqtl
from benchmarks.shared.measure import Cost, measure
from benchmarks.speed.command_calls import CELL_TYPE, PLOTS, READERS
from benchmarks.speed.command_inputs import COLUMNS, prepare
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
    """Of several, the slowest is shown."""
    is_command: bool = True
    is_function: bool = True


def rows(inputs: Path, out: Path, design: dict[str, Any]) -> list[Row]:
    """In an order in which each finds what it needs in `out`."""

    def row(label: str, note: str = "", /, **options: Any) -> Row:
        return Row(f"`{label}`{note}", [(label.split()[0], options)])

    def python(label: str, names: Sequence[str], **options: Any) -> Row:
        return Row(label, [(name, options) for name in names], is_command=False)

    cells = {"cells": inputs / "cells.h5ad", **COLUMNS}
    genome = {"genotypes": inputs / "genotypes.bed", "genes": inputs / "genes.gtf"}
    own, run = out / "samples" / CELL_TYPE, {"folder": out / "run"}
    table = {"phenotypes": own / "phenotypes.tsv.gz", "samples": own / "samples.tsv"}
    one = ", one cell type"
    return [
        row("demo", out=out / "demo"),
        row("check", **cells, **genome, out=out / "run"),
        row("run", **cells, **genome, out=out / "run"),
        row("pseudobulk", **cells, out=out / "samples"),
        python("`pseudobulk` of an AnnData", ["pseudobulk"], **cells, in_memory=True, out=out / "from-memory"),
        row("factors", one, **table, out=out / "factors"),
        row("sweep", one, **table, **genome, out=out / "sweep"),
        row("map", one, **table, **genome, out=out / "map"),
        row("map --shard 1/1", **table, **genome, shard="1/1", out=out / "shards"),
        row("merge", folder=out / "shards"),
        row("fdr --reference", table=out / "run", reference=inputs / "reference", out=out / "guided"),
        row("joint", **run),
        row("conditional", **run),
        row("finemap", **run),
        row("coloc", **run, gwas=inputs / "gwas.tsv.gz", gwas_trait="quantitative", gwas_sd=1),
        row("interact --with sex", one, folder=out / "map", with_="sex", traits=own / "covariates.tsv", scale="log2"),
        row("effects", **run),
        row("trans", **run),
        row("replicate", **run, reference=inputs / "reference"),
        row("ase", **run, allele_counts=inputs / "allele_counts.tsv", genotypes=inputs / "phased.vcf"),
        row("report", **run),
        *(
            row(f"export --format {layout}", one * (layout != "mashr"), folder=out / folder, format=layout)
            for layout, folder in {"tensorqtl": "map", "eqtl-catalogue": "map", "mashr": "run"}.items()
        ),
        row("simulate", **design, out=out / "simulated"),
        row("compare", ", two corrections", **cells, **genome, vary="fdr-method=storey,bh", out=out / "compared"),
        row("cache", cache=out / "cache"),
        python("`open`, and a result's slowest method", ["open", *READERS], **run),
        python("a cell type of a `Pseudobulks`", ["Pseudobulks[cell type]"], folder=out / "samples"),
        python(f"the slowest of {len(PLOTS)} `plots`, as PNG", list(PLOTS), folder=out / "guided"),
    ]


def untimed(listed: Sequence[Row]) -> set[str]:
    """The commands of the manual, and the public functions, methods and plots, that these rows leave out."""
    commands = set(re.findall(r"`cellqtl (\w+)`", (HERE.parents[1] / "docs" / "commands.md").read_text()))
    public = {name for name in cellqtl.__all__ if inspect.isfunction(getattr(cellqtl, name))} | {*cellqtl.plots.__all__}
    for kind in (cellqtl.Result, cellqtl.Pseudobulks, cellqtl.LatentFactors):
        public |= {f"{kind.__name__}.{name}" for name in vars(kind) if not name.startswith("_")}
    commands -= {name for row in listed if row.is_command for name, _ in row.calls}
    return commands | public - {name.partition("(")[0] for row in listed if row.is_function for name, _ in row.calls}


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
        in_python([call for row in listed if row.is_function for call in row.calls], out, cores)
    costs: dict[str, list[Cost | None]] = {row.label: [None, None] for row in listed}
    for side in (0, 1):
        emptied(out)
        for row in listed:
            if not (row.is_command, row.is_function)[side] or (row.label == "`demo`" and not first):
                continue
            if side:
                cost = in_python(row.calls, out, cores)
            else:
                cost = measure(as_command(*row.calls[0]), cores=cores, log=out / "log.txt")
            costs[row.label][side] = cost
            log.info("%s, %s, %s: %s", size, ("command", "Python")[side], row.label, cost)
    return costs


def time_starts(out: Path, cores: Sequence[int]) -> dict[str, list[Cost | None]]:
    def cost(*command: object) -> Cost:
        return measure(command, cores=cores, log=out / "log.txt")

    first = ["env", f"NUMBA_CACHE_DIR={out / 'compiled'}", *as_command("demo", {"out": out / "demo"})]
    return {
        "`--help`; `import cellqtl`": [cost(*CELLQTL, "--help"), cost(sys.executable, "-c", "import cellqtl")],
        "the first `demo`, which compiles": [cost(*first), None],
    }


def describe(folder: Path, size: str) -> str:
    made, design = json.loads((folder / size / "run.json").read_text())["simulated"], STUDIES[size]
    return (
        f"The {size} study has {made['donors']} donors, {made['cells']:,} cells of {design['cell_types']} types, "
        f"{made['genes']:,} genes and {2 * design['variants_per_mb']:,} variants a window."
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
    header = ["", *(f"{size}, {side}" for size in sizes for side in ("command", "Python"))]
    lines = [header, ["---"] + ["---:"] * (len(header) - 1)]
    for label in studies[0]:
        costs = [cost for study in studies for cost in study.get(label, [None, None])]
        lines.append([label, *(f"{c.wall_seconds:.2f} ({c.peak_bytes / 2**20:,.0f})" if c else "" for c in costs)])
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="default: %(default)s")
    parser.add_argument("--sizes", nargs="+", choices=list(STUDIES), default=list(STUDIES), help="default: both")
    parser.add_argument("--cores", type=int, help="default: all that this process may use")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    chosen = sorted(os.sched_getaffinity(0))[: arguments.cores]
    print("\n\n".join(paragraphs(arguments.work, cores=chosen, sizes=arguments.sizes)))
