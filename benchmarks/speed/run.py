"""Measure the sections of docs/benchmarks.md again, and write them into the page. Run it on an idle machine.

Needs Linux and plink2, and Debian's qtltools-example and fastqtl-doc. The peers are installed in the work folder.
"""

import argparse
import logging
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks.shared import tools
from benchmarks.shared.jobs import MAKERS, MissingRequirementError, prepare
from benchmarks.shared.measure import CommandFailedError
from benchmarks.speed import atlas, commands, kernels, peers, scaling, summing
from benchmarks.speed.tables import describe_machine

log = logging.getLogger(__name__)

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"


def sections(
    work: Path, cores: list[int], repeats: int, tensorqtl: Path | None
) -> dict[str, Callable[[], Iterable[str]]]:
    """What gives each section's paragraphs. Inputs are made, and peers installed, when first needed."""
    job, peer, timing = (
        partial(prepare, work=work),
        partial(tools.install, work=work),
        {"cores": cores, "repeats": repeats},
    )

    def python() -> Path:
        return tensorqtl or peer("tensorqtl")

    return {
        "machine": lambda: [describe_machine(cores, repeats, python())],
        **{name: lambda name=name: peers.against_tensorqtl(job(name), python=python(), **timing) for name in MAKERS},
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


def rewrite(page: Path, name: str, paragraphs: Iterable[str]) -> None:
    """Replaces what stands between the section's two marks."""
    wrapped = [
        text if text.startswith("|") else textwrap.fill(text, 120, break_on_hyphens=False) for text in paragraphs
    ]
    before, _, after = re.split(f"<!-- /?{name} -->", page.read_text())
    page.write_text("\n\n".join([f"{before}<!-- {name} -->", *wrapped, f"<!-- /{name} -->{after}"]))


def main() -> None:
    available, names = sorted(os.sched_getaffinity(0)), list(sections(Path(), [], 0, None))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sections", nargs="+", choices=names, default=names, help="default: all")
    add("--repeats", type=int, default=3, help="timed runs where a median is given; default: %(default)s")
    add("--work", type=Path, default=Path("build/benchmarks"), help="with 45 GB free; default: %(default)s")
    add("--page", type=Path, default=PAGE, help="a copy of the page to write to instead")
    add("--tensorqtl-python", type=Path, help="a Python that has tensorQTL; default: install it in the work folder")
    add("--cores", type=int, default=2, help="how many cores all tools are pinned to; default: %(default)s")
    given = parser.parse_args()
    if given.repeats < 1 or not 1 <= given.cores <= len(available):
        parser.error(f"--repeats must be at least 1, and --cores from 1 to {len(available)}")
    if given.tensorqtl_python and not given.tensorqtl_python.is_file():
        parser.error(f"--tensorqtl-python: there is no file {given.tensorqtl_python}")
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    makers = sections(given.work.absolute(), available[: given.cores], given.repeats, given.tensorqtl_python)
    for name in given.sections:
        log.info("Measuring %s", name)
        rewrite(given.page, name, makers[name]())


if __name__ == "__main__":
    try:
        main()
    except (MissingRequirementError, CommandFailedError) as error:
        sys.exit(str(error))
