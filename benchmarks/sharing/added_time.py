"""The time that the cell types' joint analysis adds to a run."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from statistics import median
from unittest.mock import patch

from benchmarks.shared import script
from benchmarks.shared.jobs import WORK
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import CheckFailedError, scratch_folder
from benchmarks.sharing.designs import MOSTLY_SHARED, TENX, THIRTY_TYPES, Design, run_on
from cellqtl.commands.simulate.command import Simulation
from cellqtl.settings.mapping import MappingSettings

CELL_TYPES = {8: MOSTLY_SHARED, 30: MOSTLY_SHARED | THIRTY_TYPES}


@contextmanager
def without_joint_analysis() -> Iterator[None]:
    """Make a run keep no donors' scores, and end after the last cell type."""
    with (
        patch.object(MappingSettings, "has_cell_types", property(lambda _: False)),
        patch("cellqtl.cis.mapping.has_several_cell_types", return_value=False),
    ):
        yield


def seconds_of_run(files: Simulation, *, is_joint: bool) -> float:
    with scratch_folder() as folder, nullcontext() if is_joint else without_joint_analysis():
        start = time.perf_counter()
        run = run_on(files, folder / "run")
        seconds = time.perf_counter() - start
        if ("joint" in run.tables) != is_joint:
            raise CheckFailedError(f"A run with is_joint={is_joint} has these tables: {', '.join(run.tables)}.")
    return seconds


def added_time(
    cell_types: Sequence[int] = (8, 30), n_genes: int = 500, repeats: int = 3, seed: int = 100, work: str = WORK
) -> Sections:
    rows = []
    for n_types in cell_types:
        options = CELL_TYPES[n_types]
        designs = {"GEUVADIS": Design(options), "simulated": Design(options | TENX, has_real_genotypes=False)}
        for genotypes, design in designs.items():
            with scratch_folder() as folder:
                files = design.simulate(folder, n_genes=n_genes, seed=seed, work=work)
                if not rows:
                    seconds_of_run(files, is_joint=True)  # The first run also loads the compiled kernels.
                seconds = {False: [], True: []}
                for is_joint in [False, True] * repeats:
                    seconds[is_joint].append(seconds_of_run(files, is_joint=is_joint))
            alone, together = median(seconds[False]), median(seconds[True])
            rows.append(
                {
                    "cell types": n_types,
                    "genotypes": genotypes,
                    "each type alone (s)": f"{alone:.1f}",
                    "with the joint analysis (s)": f"{together:.1f}",
                    "added": f"{together / alone - 1:.0%}",
                }
            )
    yield "sharing-time", [table(rows)]


if __name__ == "__main__":
    script.main(added_time)
