"""The CPU time of a PEER iteration, beside one product of the data with the factors."""

import time
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.shared import script
from benchmarks.shared.pages import Row, Sections, table
from cellqtl.latent.peer import Peer


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def iteration_cost(n_known: int) -> Row:
    rng = np.random.default_rng(0)
    values = 0.2 * rng.normal(size=(2000, 30)) @ rng.normal(size=(30, 980)) + rng.normal(size=(2000, 980))
    peer = Peer(values, 50, known=rng.normal(size=(980, n_known)))
    factors = rng.normal(size=(980, 50))
    timings = [(cpu_seconds(peer.iterate), cpu_seconds(lambda: values @ factors)) for _ in range(100)]
    iteration, product = np.median(timings, axis=0)
    return {
        "known covariates": n_known,
        "iteration": f"{1000 * iteration:.1f} ms",
        "product": f"{1000 * product:.1f} ms",
        "products per iteration": f"{iteration / product:.1f}",
    }


def peer() -> Sections:
    with threadpool_limits(1):
        rows = [iteration_cost(n_known=0), iteration_cost(n_known=8)]
    yield "peer-speed", [table(rows)]


if __name__ == "__main__":
    script.main(peer)
