"""Measure the main sections of docs/evidence/speed.md. All of them take about an hour, on an idle machine.

Needs Linux, plink2, msprime, and Debian's qtltools-example and fastqtl-doc. The other tools are installed in the work
folder, each in an environment of its own.
"""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks.shared import pages, tools
from benchmarks.shared.jobs import MAKERS, WORK, MissingRequirementError, prepare
from benchmarks.shared.measure import CommandFailedError
from benchmarks.speed import atlas, commands, kernels, peers, scaling, summing
from benchmarks.speed.tables import describe_machine

log = logging.getLogger(__name__)


def sections(
    work: Path, cores: list[int], repeats: int, tensorqtl: Path | None
) -> dict[str, Callable[[], Iterable[str]]]:
    """By section, the function that gives its paragraphs. Inputs are made, and tools installed, when first needed."""
    job, peer = partial(prepare, work=work), partial(tools.install, work=work)
    timing = {"cores": cores, "repeats": repeats}

    def python() -> Path:
        return tensorqtl or peer("tensorqtl")

    def pythons() -> dict[str, Path]:
        return {name: python() if name == "tensorqtl" else peer(name) for name in peers.OTHER_TOOLS}

    return {
        "machine": lambda: [describe_machine(cores, repeats, python())],
        **{name: lambda name=name: peers.against_tensorqtl(job(name), python=python(), **timing) for name in MAKERS},
        "tensorqtl-agreement": lambda: peers.agreement_with_tensorqtl(job("A")),
        "other-tools": lambda: peers.against_other_tools(job("A"), pythons=pythons(), **timing),
        "permutations": lambda: peers.many_permutations(job("A"), python=python(), cores=cores),
        "matrix-eqtl": lambda: peers.against_matrix_eqtl([job("A"), job("B")], python=peer("pymatrixeqtl"), **timing),
        "threads": lambda: peers.second_thread(job("B"), **timing),
        "factors": lambda: peers.choosing_factors(list(map(job, MAKERS)), **timing),
        "summing": lambda: summing.paragraphs(work, python=peer("scanpy"), **timing),
        "kernels": lambda: kernels.paragraphs(job("B")),
        "scaling": lambda: scaling.paragraphs(work, cores=cores),
        "atlas": lambda: atlas.paragraphs(work, cores=cores),
        "commands": lambda: commands.paragraphs(work, cores=cores),
    }


def main() -> None:
    available, names = sorted(os.sched_getaffinity(0)), list(sections(Path(), [], 0, None))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sections", nargs="+", choices=names, default=names, help="default: all")
    add("--repeats", type=int, default=3, help="timed runs behind each median; default: %(default)s")
    add("--work", type=Path, default=Path(WORK), help="a folder with 45 GB free; default: %(default)s")
    add("--write", action="store_true", help="also write the results into docs/evidence")
    add("--tensorqtl-python", type=Path, help="a Python that has tensorQTL; default: install it in the work folder")
    add("--cores", type=int, default=2, help="how many cores all tools are pinned to; default: %(default)s")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or not 1 <= arguments.cores <= len(available):
        parser.error(f"--repeats must be at least 1, and --cores from 1 to {len(available)}")
    if arguments.tensorqtl_python and not arguments.tensorqtl_python.is_file():
        parser.error(f"--tensorqtl-python: there is no file {arguments.tensorqtl_python}")
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    makers = sections(
        arguments.work.absolute(), available[: arguments.cores], arguments.repeats, arguments.tensorqtl_python
    )
    for name in arguments.sections:
        log.info("Measuring %s", name)
        needed = f"A {name}" if name == "tensorqtl-agreement" else name
        command = f"python -m benchmarks.speed.run --sections {needed}"
        pages.publish((name, list(makers[name]())), command=command, write=arguments.write)


if __name__ == "__main__":
    try:
        main()
    except (MissingRequirementError, CommandFailedError) as error:
        sys.exit(str(error))
