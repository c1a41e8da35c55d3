"""The loop of the analyses of a finished run. Each job's table is kept as a checkpoint, for resuming."""

import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.results.folder import replacing
from cellqtl.running.reuse import digest_of
from cellqtl.running.session import Session

Job = TypeVar("Job")
Work = Callable[[Job], pd.DataFrame | pa.Table]


def run_with_checkpoints(
    session: Session, task: str, jobs: Sequence[Job], prepare: Callable[[Callable], Work[Job]], *, threads: int
) -> list[Path]:
    """The jobs' tables as Parquet files, in order. No two of a command's loops may have the same `task`.

    `prepare` gets the threads' `map`, makes what all jobs share and returns the work, unless no job is left.
    """
    folder = session.folder.checkpoints / digest_of(task)[:16]
    paths = [folder / f"{number}.parquet" for number in range(len(jobs))]
    left = [number for number, path in enumerate(paths) if not _is_whole(path)]
    if not left:
        return paths
    session.progress(task, 0)
    with session.stage("analysing"), ThreadPoolExecutor(threads) as pool:
        work = prepare(pool.map)

        def write(number: int) -> None:
            table = pa.table(work(jobs[number]))
            with replacing(paths[number]) as temporary:
                pq.write_table(table, temporary, use_dictionary=text_columns(table.schema))

        # After an error or Ctrl-C, the jobs under way are finished and kept, and `map` begins no others.
        for n_done, _ in enumerate(pool.map(write, left), 1):
            session.progress(task, n_done / len(left))
    return paths


def _is_whole(path: Path) -> bool:
    """A power cut can leave a checkpoint that is renamed but short, and so without its footer."""
    with suppress(OSError, pa.ArrowInvalid):
        pq.read_metadata(path)
        return True
    return False


def text_columns(schema: pa.Schema) -> list[str]:
    """Only these are worth Parquet's dictionaries."""
    return [column.name for column in schema if column.type == pa.string()]


def read_checkpoints(paths: Iterable[Path], columns: Iterable[str]) -> pd.DataFrame:
    """All their rows. A column that a checkpoint lacks is missing there."""
    tables = [pa.table({})]
    for table in map(pq.read_table, paths):
        # An empty column's type is a guess, and may clash with another checkpoint's.
        tables.append(table.select([name for name in table.column_names if table[name].null_count < len(table)]))
    return pa.concat_tables(tables, promote_options="permissive").to_pandas().reindex(columns=list(columns))


def with_summary(table: pd.DataFrame | pa.Table, summary: Any) -> pa.Table:
    """A checkpoint that also has some JSON, which `summary_of` reads without the table."""
    return pa.table(table).replace_schema_metadata({"summary": json.dumps(summary)})


def summary_of(path: Path) -> Any:
    return json.loads(pq.read_schema(path).metadata[b"summary"])
