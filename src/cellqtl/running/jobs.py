"""The one loop that runs jobs side by side, on this process's threads or on any other executor, such as Dask's."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, as_completed
from typing import TypeVar

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


def run_jobs(
    work: Callable[[Job], Outcome], jobs: Sequence[Job], executor: Executor, progress: Callable[[float], None]
) -> list[Outcome]:
    """Do the work on each job, and return the outcomes in the jobs' order. `progress` gets the share that is done.

    After an error or Ctrl-C, no further job is begun. Those under way run to their end, so that their files are kept.
    """
    progress(0)
    futures = []
    try:
        for job in jobs:
            futures.append(executor.submit(work, job))
        for n_done, future in enumerate(as_completed(futures), 1):
            future.result()
            progress(n_done / len(jobs))
    finally:
        for future in futures:
            future.cancel()
    return [future.result() for future in futures]
