"""Runs a cell type's gene batches on threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

from cellqtl.association.covariance import Basis, Design, basis_makers

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


class _UnderWay(Sequence[Basis]):
    """Bases that are waited for on use, so that a gene batch reads its genotypes while the last are built."""

    def __init__(self, futures: list[Future[Basis]]) -> None:
        self.futures = futures

    def __len__(self) -> int:
        return len(self.futures)

    def __getitem__(self, index: Any) -> Any:
        return [future.result() for future in self.futures][index]


def run_batches(
    work: Callable[[Job, Sequence[Basis]], Outcome],
    jobs: Sequence[Job],
    design: Design,
    *,
    threads: int,
    progress: Callable[[float], None],
) -> list[Outcome]:
    """Build the design's bases, which all jobs share, and return the jobs' outcomes in their order."""
    if not jobs:
        return []
    progress(0)
    pool = ThreadPoolExecutor(threads)
    try:
        bases = _UnderWay([pool.submit(make) for make in basis_makers(design)])
        futures = [pool.submit(work, job, bases) for job in jobs]
        for n_done, future in enumerate(as_completed(futures), 1):
            future.result()
            progress(n_done / len(jobs))
        return [future.result() for future in futures]
    finally:
        # After an error or Ctrl-C, the gene batches under way are finished and kept, and no others are begun.
        pool.shutdown(cancel_futures=True)
