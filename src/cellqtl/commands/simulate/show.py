"""What `simulate` prints."""

import shlex
from collections.abc import Iterator
from typing import Any

from cellqtl.results.record import RECORD, read_record


def summary(study: Any) -> Iterator[str]:
    made = (read_record(study.cells.parent / RECORD) or {})["simulated"]
    yield (
        f"{made['cells']:,} cells of {made['donors']:,} donors; "
        f"{made['eqtls']:,} of {made['genes']:,} genes have an eQTL."
    )
    yield (f"The truth is in {study.truth}." + (f" The bulk study is in {study.bulk}." if study.bulk else ""))
    genotypes = study.genotypes if isinstance(study.genotypes, list) else [study.genotypes]
    files = ["--cells", study.cells, "--genotypes", *genotypes, "--genes", study.genes]
    yield ("To map it:")
    yield (f"  cellqtl run {shlex.join(map(str, files))} --donor donor --run run --cell-type cell_type --out DIR")
