"""The jobs of an analysis of a finished run. Each job's table is kept as a checkpoint, from which a command resumes."""

import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cellqtl.expression.mapper import Mapper
from cellqtl.results.files import replacing
from cellqtl.running.jobs import Job, run_jobs
from cellqtl.running.reuse import digest_of
from cellqtl.running.session import Session

Summary = TypeVar("Summary")
Work = Callable[[Job], pd.DataFrame | pa.Table]
"""Does one job, and returns its rows. It runs on several threads at once."""


def run_with_checkpoints(
    session: Session,
    task: str,
    jobs: Sequence[Job],
    prepare: Callable[[Mapper], Work[Job]],
    *,
    threads: int,
    stage: str = "analysing",
) -> list[Path]:
    """Do the jobs that have no checkpoint yet, and return every job's checkpoint, a Parquet file, in order.

    Parameters
    ----------
    task
        The name that the progress is shown under. It also tells the checkpoints apart from those of the command's
        other loops, so no two may have the same.
    prepare
        Makes what all jobs need, such as a cell type's eigenbases, and returns the work. It is given the threads'
        `map`, and is not called if no job is left. Where there is nothing to make, give `lambda _: work`.
    stage
        The name under which the record has the time taken.
    """
    folder = session.folder.checkpoints / digest_of(task)[:16]
    paths = [folder / f"{number}.parquet" for number in range(len(jobs))]
    unfinished = [number for number, path in enumerate(paths) if not _is_whole(path)]
    if not unfinished:
        return paths
    session.progress(task, 0)
    with session.stage(stage), ThreadPoolExecutor(threads) as pool:
        work = prepare(pool.map)

        def do_job(number: int) -> None:
            write_checkpoint(pa.table(work(jobs[number])), paths[number])

        run_jobs(do_job, unfinished, pool, partial(session.progress, task))
    return paths


def write_checkpoint(table: pa.Table, path: Path) -> None:
    """Write a table under a temporary name, and rename it when it is whole."""
    with replacing(path) as temporary:
        pq.write_table(table, temporary, use_dictionary=text_columns(table.schema))


def _is_whole(path: Path) -> bool:
    """A power cut can leave a checkpoint that has its name but is short, and so lacks its footer."""
    try:
        pq.read_metadata(path)
    except (OSError, pa.ArrowInvalid):
        return False
    return True


def text_columns(schema: pa.Schema) -> list[str]:
    """The names of the text columns, which alone gain from Parquet's dictionaries."""
    return [column.name for column in schema if column.type == pa.string()]


def read_checkpoints(paths: Iterable[Path], columns: Iterable[str]) -> pd.DataFrame:
    """The rows of all the checkpoints. A column that a checkpoint lacks is missing in its rows."""
    tables = [pa.table({})]
    for table in map(pq.read_table, paths):
        # An empty column's type is a guess, and may clash with another checkpoint's.
        tables.append(table.select([name for name in table.column_names if table[name].null_count < len(table)]))
    return pa.concat_tables(tables, promote_options="permissive").to_pandas().reindex(columns=list(columns))


def array_column(values: np.ndarray, dtype: type = np.float32) -> pa.Array:
    """A column that holds an array in each row: the rows of `values`, flattened."""
    rows = values.reshape(len(values), -1)
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.astype(dtype).ravel()), rows.shape[1])


def arrays_of(column: pa.ChunkedArray) -> np.ndarray:
    """The values of an `array_column`, with a row for each of its rows."""
    return pc.list_flatten(column).to_numpy().reshape(len(column), -1)


def with_summary(table: pd.DataFrame | pa.Table, summary: object) -> pa.Table:
    """A job's table with a summary attached, which must be fit for JSON."""
    return pa.table(table).replace_schema_metadata({"summary": json.dumps(summary)})


def summary_of(path: Path, summary_type: type[Summary]) -> Summary:
    """A checkpoint's summary, read without its table. `summary_type` tells mypy what `with_summary` was given."""
    metadata = pq.read_schema(path).metadata or {}
    return json.loads(metadata[b"summary"])
