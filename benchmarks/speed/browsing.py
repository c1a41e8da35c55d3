"""Looking at genes in a study of OneK1K's size: the report in two browsers, and `cellqtl plot`."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

import cellqtl
from benchmarks.shared import firefox, script
from benchmarks.shared.jobs import WORK, MissingRequirementError
from benchmarks.shared.measure import measure
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from benchmarks.speed import atlas, studies

_DRAWN = "main[aria-busy=false]:not(:has([aria-busy=true]))"
_SHOWING = "main[aria-busy=false]"
# Does something in the page, and gives the seconds until an element exists and the next frame has been drawn.
_TIMED = """
  const start = performance.now();
  {action};
  while (!document.querySelector("{until}")) await new Promise((resolve) => setTimeout(resolve));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return (performance.now() - start) / 1000;
"""
_FILTER = """const box = document.querySelector("[data-listing=genes] input");
  box.value = "gene1";
  box.dispatchEvent(new Event("input", { bubbles: true }))"""


def atlas_result(work: Path) -> cellqtl.Result:
    """The run of the simulated atlas. It is kept, since it takes a quarter of an hour."""
    study, out = studies.simulate(work / "atlas", **atlas.STUDY), work / "atlas-kept"
    if not (out / "run.json").exists():
        measure(studies.command(study, out), cores=sorted(os.sched_getaffinity(0)), log=work / "atlas-kept.log")
    return cellqtl.open(out)


def seconds_in_browser(
    open_page: Callable[[str], object], evaluate: Callable[[str], float], report: Path, egenes: Sequence[dict]
) -> dict[str, float]:
    def go_to(address: str, until: str = _DRAWN) -> float:
        action = f'document.querySelector("main").ariaBusy = "true"; location.hash = "{address}"'
        return evaluate(_TIMED.format(action=action, until=until))

    start = time.perf_counter()
    open_page(report.as_uri())
    evaluate(_TIMED.format(action="", until=_DRAWN))
    seconds = {"opening the file, until it can be used": time.perf_counter() - start}
    shown = [go_to(f"gene={gene['gene_id']}", _SHOWING) for gene in egenes[::2]]
    seconds |= {"the first gene's page": shown[0], "a gene's page, median": median(shown)}
    seconds["with all its figures, median"] = median(go_to(f"gene={gene['gene_id']}") for gene in egenes[1::2])
    seconds["a variant's page"] = go_to(f"variant={egenes[0]['variant_id']}")
    go_to("part0")
    seconds["the first search of the largest table"] = evaluate(_TIMED.format(action=_FILTER, until=_DRAWN))
    return seconds


def browsing(n_genes: int = 20, work: str = WORK) -> Sections:
    chromium, firefox_program = shutil.which("chromium"), shutil.which("firefox-esr")
    if not chromium or not firefox_program:
        raise MissingRequirementError("This needs chromium and firefox-esr.")
    run, cores = atlas_result(Path(work)), sorted(os.sched_getaffinity(0))
    all_egenes = run.table("joint").query("is_egene")
    egenes = all_egenes.sample(n_genes, random_state=0).to_dict("records")
    program = sys.executable, "-m", "cellqtl"
    with scratch_folder() as folder:
        report, log = folder / "report.html", folder / "log"
        writing = measure([*program, "report", run.folder, "--out", report], cores=cores, log=log)
        megabytes = report.stat().st_size / 1e6
        with sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=chromium).new_page()
            in_chromium = seconds_in_browser(
                page.goto, lambda code: page.evaluate(f"async () => {{{code}}}"), report, egenes
            )
        with firefox.started(firefox_program, folder) as browser:
            in_firefox = seconds_in_browser(browser.open, browser.evaluate, report, egenes)
        plotting = {}
        for kind in ("png", "pdf", "svg"):
            commands = (
                [*program, "plot", run.folder, "--gene", gene["gene_id"], "--out", folder / f"{number}.{kind}"]
                for number, gene in enumerate(egenes[:3])
            )
            plotting[kind.upper()] = median(measure(command, cores=cores, log=log).wall_seconds for command in commands)
    yield (
        "browsing",
        [
            f"With {len(all_egenes):,} eGenes and {run.summary['n_tested'].sum():,} gene tests, the report has "
            f"**{megabytes:.0f} MB**. Writing it takes {writing.wall_seconds:.0f} s and "
            f"{writing.peak_bytes / 1e9:.1f} GB.",
            table(
                [
                    {"seconds": step, "Chromium": f"{in_chromium[step]:.2f}", "Firefox": f"{in_firefox[step]:.2f}"}
                    for step in in_chromium
                ]
            ),
            "`cellqtl plot` draws a gene in all cell types in "
            + ", ".join(f"{seconds:.1f} s as {kind}" for kind, seconds in plotting.items())
            + ".",
        ],
    )


if __name__ == "__main__":
    script.main(browsing)
