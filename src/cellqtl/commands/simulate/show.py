"""What `simulate` prints."""

import shlex
from collections.abc import Iterator
from typing import cast

from cellqtl.commands.simulate.command import Simulation
from cellqtl.commands.simulate.tables import TRUE_INTERACTIONS, SimulateDetails
from cellqtl.results.record import RECORD, read_record


def summary(outcome: Simulation) -> Iterator[str]:
    record = read_record(outcome.cells.parent / RECORD)
    counts = cast(SimulateDetails, record)["simulated"]
    yield "{cells:,} cells of {donors:,} donors; {eqtls:,} of {genes:,} genes have an eQTL.".format(**counts)
    yield f"The truth is in {outcome.truth}."
    if (interactions := outcome.truth.with_name(TRUE_INTERACTIONS.file)).exists():
        yield f"The effects that change are in {interactions}."
    if outcome.bulk:
        yield f"The bulk study is in {outcome.bulk}."
    genotypes = outcome.genotypes if isinstance(outcome.genotypes, list) else [outcome.genotypes]
    files = ["--cells", outcome.cells, "--genotypes", *genotypes, "--genes", outcome.genes]
    labels = "--donor donor --run run --cell-type cell_type"
    if record and record["settings"].get("conditions"):
        labels += " --condition condition"
    yield "To map the cells:"
    yield f"  cellqtl run {shlex.join(map(str, files))} {labels} --out DIR"
