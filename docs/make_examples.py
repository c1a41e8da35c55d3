"""Runs the manual's examples on simulated data, writes their output into the pages, and draws their pictures.

    python docs/make_examples.py [PAGE ...] [--folder DIR] [--inputs-only]

An example is an `sh` block of cellqtl commands, or a `python` block, that is directly followed by a `text` block.
With `--folder`, the simulated inputs and the results are kept there. `--inputs-only` runs no example and changes no
page. The report's pictures need Chromium.
"""

import argparse
import contextlib
import io
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import sparse, special

import cellqtl
from cellqtl import plots
from cellqtl.cli.main import main as command_line

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(r"^```(sh|python)\n((?:(?!```).*\n)*)```\n\n```text\n((?:(?!```).*\n)*)```", re.MULTILINE)
# The tutorial is on real data, and has its own test.
PAGES = [DOCS / "start" / "first-run.md", DOCS / "start" / "one-egene.md", *sorted(DOCS.glob("guides/*.md"))]
DEMO, DEMO_INPUTS = Path("cellqtl-demo"), Path("cellqtl-demo/demo-inputs")
REPORT_VIEWS = {"report": ("", 900), "gene-page": ("#gene=SIMG039", 1040)}
"""By picture: its address in the demo's report, and its height."""
BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#a0aec0"


# Running the examples


def run_examples(page: Path) -> Iterator[tuple[re.Match[str], str]]:
    """Each example of the page, and what it prints in the working directory. Python blocks share their variables."""
    variables: dict[str, object] = {}
    for example in EXAMPLE.finditer(page.read_text(encoding="utf-8")):
        language, code, _ = example.groups()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if language == "python":
                exec(code, variables)
            else:
                for line in code.replace("\\\n", " ").splitlines():
                    command_line(shlex.split(line, comments=True)[1:])
        # The free disk space differs from one machine to the next.
        yield example, re.sub(r"\S+ \S+ is free", "... is free", printed.getvalue())


def update_page(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    for example, printed in reversed(list(run_examples(page))):
        lines = "".join(line.rstrip() + "\n" for line in printed.splitlines())
        text = text[: example.start(3)] + lines + text[example.end(3) :]
    page.write_text(text, encoding="utf-8")


# Simulated inputs


def make_inputs() -> None:
    """Writes all that the examples read into the working directory."""
    first_run = (DOCS / "start" / "first-run.md").read_text(encoding="utf-8")
    Path("study.toml").write_text(first_run.split("<<END\n")[1].split("END\n")[0])
    genes = cellqtl.demo().result.genes
    genotypes, truth = read_genotypes(DEMO_INPUTS), pd.read_table(DEMO_INPUTS / "truth.tsv")
    egenes = genes[genes["is_egene"]].merge(truth, on=["cell_type", "gene_id"], how="left", suffixes=("", "_causal"))
    generator = np.random.default_rng(0)
    write_swapped_cells()
    write_gwas(genotypes, egenes, generator)
    write_allele_counts(genotypes, egenes, generator)
    map_second_study(generator)


def read_genotypes(folder: Path) -> pd.DataFrame:
    """Variants x donors, as copies of the effect allele. A variant's ID is `chrom:pos:other:effect`."""
    variants = pd.read_table(folder / "genotypes.bim", header=None)[1]
    donors = pd.read_table(folder / "genotypes.fam", header=None, sep=r"\s+")[1]
    packed = np.fromfile(folder / "genotypes.bed", np.uint8, offset=3).reshape(len(variants), -1)
    bits = np.unpackbits(packed, axis=1, bitorder="little")[:, : 2 * len(donors)]
    return pd.DataFrame(2.0 - bits[:, 0::2] - bits[:, 1::2], index=variants.values, columns=donors.values)


def describe(variant_ids: pd.Index) -> pd.DataFrame:
    columns = ["chrom", "pos", "other_allele", "effect_allele"]
    return pd.DataFrame(list(variant_ids.str.split(":")), variant_ids, columns).astype({"chrom": int, "pos": int})


def write_swapped_cells() -> None:
    cells = anndata.read_h5ad(DEMO_INPUTS / "cells.h5ad")
    cells.obs["donor"] = cells.obs["donor"].astype(str).replace({"donor010": "donor020", "donor020": "donor010"})
    cells.write_h5ad("swapped.h5ad")


def write_gwas(genotypes: pd.DataFrame, egenes: pd.DataFrame, generator: np.random.Generator) -> None:
    """Each chromosome has a signal at its strongest eGene: on odd ones at the eQTL, on even ones 100 kb away."""
    n_people, causal_z = 50_000, 9
    genotypes = genotypes[genotypes.std(axis=1) > 0]
    variants = describe(genotypes.index)
    standardised = genotypes.sub(genotypes.mean(axis=1), axis=0).div(genotypes.std(axis=1), axis=0)
    z = standardised @ generator.normal(size=genotypes.shape[1]) / np.sqrt(genotypes.shape[1])
    for causal in egenes.sort_values("p_gene").drop_duplicates("chrom")["variant_id_causal"]:
        chrom, pos = variants.loc[causal, ["chrom", "pos"]]
        window = variants[(variants["chrom"] == chrom) & variants["pos"].between(pos - 300_000, pos + 300_000)]
        if chrom % 2 == 0:
            causal = (window["pos"] - pos - 100_000).abs().idxmin()
        z[window.index] += causal_z * genotypes.loc[window.index].corrwith(genotypes.loc[causal], axis=1)
    se = 1 / (genotypes.std(axis=1) * np.sqrt(n_people))
    variants.assign(beta=z * se, se=se, n=n_people).to_csv("gwas.tsv.gz", sep="\t", index=False, float_format="%.4g")


def write_allele_counts(genotypes: pd.DataFrame, egenes: pd.DataFrame, generator: np.random.Generator) -> None:
    """Each eGene gets one heterozygous site in every donor. Causal effect alleles lie on the second haplotype."""
    donors = genotypes.columns
    calls, counts = {}, []
    for _, rows in egenes.dropna(subset="effect").groupby("gene_id"):
        causal, gene = genotypes.loc[rows["variant_id_causal"].iloc[0]], rows.iloc[0]
        for lead in rows["variant_id"]:
            heterozygote = "0|1" if genotypes.loc[lead].corr(causal) > 0 else "1|0"
            calls[lead] = genotypes.loc[lead].map({0: "0|0", 1: heterozygote, 2: "1|1"}).to_numpy()
        pos = int(gene["tss"]) + (500 if gene["strand"] == "+" else -500)
        alt_is_second = generator.random(len(donors)) < 0.5
        calls[f"{gene['chrom']}:{pos}:A:G"] = np.where(alt_is_second, "0|1", "1|0")
        for cell_type, effect in zip(rows["cell_type"], rows["effect"], strict=True):
            second_share = special.expit(np.where(causal == 1, 2 * effect, 0))
            reads = generator.poisson(8, len(donors))
            alt = generator.binomial(reads, np.where(alt_is_second, second_share, 1 - second_share))
            site = {"cell_type": cell_type, "chrom": gene["chrom"], "pos": pos, "ref": "A", "alt": "G"}
            counts.append(pd.DataFrame({"donor": donors, **site, "ref_count": reads - alt, "alt_count": alt}))
    pd.concat(counts).to_csv("allele_counts.tsv", sep="\t", index=False)

    sites = describe(pd.Index(calls)).sort_values(["chrom", "pos"])
    lines = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">']
    lines += [f"##contig=<ID={chrom}>" for chrom in sites["chrom"].unique()]
    lines.append("\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *donors]))
    for name, chrom, pos, ref, alt in sites.itertuples():
        lines.append("\t".join([str(chrom), str(pos), name, ref, alt, ".", ".", ".", "GT", *calls[name]]))
    Path("phased.vcf").write_text("\n".join(lines) + "\n")


def map_second_study(generator: np.random.Generator) -> None:
    """`results` has second signals, effects in one sex and a trans locus. `bulk` is a bulk study of other donors."""
    design = {"technology": "demo", "variants_per_mb": 100, "mean_effect": 0.15, "bulk_donors": 400}
    study = cellqtl.simulate(**design, bulk="independent", out="second")
    cells, genotypes = anndata.read_h5ad(study.cells), read_genotypes(Path("second"))
    common = genotypes[genotypes.mean(axis=1).between(0.7, 1.3)]
    variants, counts = describe(common.index), cells.X.toarray().astype(int)

    def plant(gene_id: str, variant_id: str, kept_share: float, *, among: np.ndarray | bool = True) -> None:
        """Each copy of the allele leaves this share of the gene's reads."""
        dosages = np.where(among, genotypes.loc[variant_id, cells.obs["donor"]], 0)
        gene = cells.var_names.get_loc(gene_id)
        counts[:, gene] = generator.binomial(counts[:, gene], kept_share**dosages)

    truth = pd.read_table("second/truth.tsv").drop_duplicates("gene_id").sample(frac=1, random_state=0)
    for number, (gene_id, causal) in enumerate(zip(truth["gene_id"][:20], truth["variant_id"], strict=False)):
        chrom, pos = map(int, causal.split(":")[:2])
        neighbour = (variants["pos"][variants["chrom"] == chrom] - pos - 80_000).abs().idxmin()
        if number < 12:
            plant(gene_id, neighbour, 0.6)
        else:
            plant(gene_id, neighbour, 0.5, among=cells.obs["sex"] == "male")
    for gene_id in cells.var_names.difference(truth["gene_id"])[::60]:
        plant(gene_id, common.index[len(common) // 3], 0.7)
    cells.X = sparse.csr_matrix(counts)
    cells.write_h5ad("second/planted.h5ad")
    cellqtl.run("second/planted.h5ad", genotypes=study.genotypes, genes=study.genes, config="study.toml", out="results")
    cellqtl.map(study.bulk, genotypes=study.genotypes, n_factors="auto", out="bulk")


# Pictures. `draw_NAME` draws images/NAME.png from the results of the page that shows it.


def panels(figure: Figure, n_panels: int, width: float = 3.9) -> np.ndarray:
    figure.set_size_inches(width * n_panels, 3.2)
    axes = figure.subplots(1, n_panels, squeeze=False)[0]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def scatter(ax, x, y, marked, labels: tuple[str, str], *, diagonal: bool = False, **titles: str) -> None:
    """`labels` name the marked points and the others."""
    ax.plot(x[marked], y[marked], "o", color=ORANGE, markersize=4.5, markeredgewidth=0, label=labels[0], zorder=3)
    ax.plot(x[~marked], y[~marked], "o", color=BLUE, markersize=3, markeredgewidth=0, label=labels[1])
    if diagonal:
        ax.axline((0, 0), slope=1, color=GREY, linewidth=1, zorder=0)
    ax.set(**titles)
    ax.figure.legends.clear()
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)


def strength(p: pd.Series) -> pd.Series:
    return -np.log10(p)


def draw_one_egene(figure: Figure) -> None:
    left, right = panels(figure, 2, width=4.6)
    plots.locus(cellqtl.open(DEMO), "T_cell", "Gene039", ax=left)
    plots.expression_by_genotype(cellqtl.open(DEMO), "T_cell", "Gene039", ax=right)


def draw_run(figure: Figure) -> None:
    for ax, folder, title in zip(panels(figure, 2), ["by-hand", "shuffled"], ["The run", "Shuffled"], strict=True):
        plots.qq(cellqtl.open(folder), ax=ax).set_title(title)


def draw_trust(figure: Figure) -> None:
    left, right = panels(figure, 2)
    plots.p_values(cellqtl.open(DEMO), ax=left)
    plots.tss_distance(cellqtl.open(DEMO), ax=right)


def draw_python(figure: Figure) -> None:
    left, right = panels(figure, 2, width=4.6)
    plots.egenes(cellqtl.open("from-python"), ax=left)
    plots.variance_shares(cellqtl.open("from-python"), ax=right)


def draw_swaps(figure: Figure) -> None:
    result, genotypes = cellqtl.open("swapped"), read_genotypes(DEMO_INPUTS)
    swap = result.table("sample_swaps").iloc[0]
    leads = result.genes.query("cell_type == 'T_cell'").nsmallest(80, "p_gene")
    samples = cellqtl.pseudobulk("swapped.h5ad", donor="donor", run="run", cell_type="cell_type", out="swapped-samples")
    expression = samples["T_cell"].to_df()[leads["gene_id"]]
    observed = (expression.loc[swap["sample"]] - expression.mean()) / expression.std()
    for ax, column in zip(panels(figure, 2), ["donor", "best_donor"], strict=True):
        dosages = genotypes.loc[leads["variant_id"], swap[column]].to_numpy()
        predicted = leads["beta"] * (dosages - 2 * leads["effect_allele_freq"])
        ax.plot(predicted, observed, "o", color=BLUE, markersize=3)
        ax.set(xlabel=f"predicted from {swap[column]} ({column})", ylabel=f"expression in {swap['sample']}, SD")


def draw_factors(figure: Figure) -> None:
    left, right = panels(figure, 2)
    relevance = pd.read_table("factors/factor_summary.tsv")["relevance"]
    with_sex = pd.read_table("factors/covariate_correlations.tsv", index_col=0).to_numpy().ravel()
    for ax, values, label in [(left, relevance, "share of variance"), (right, with_sex, "correlation with sex")]:
        ax.bar(range(1, len(values) + 1), values, color=BLUE)
        ax.set(xlabel="factor", ylabel=label, xticks=[1, 5, 10, 15, 20])


def draw_models(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=5)
    default, nb = cellqtl.open(DEMO).genes, cellqtl.open("nb").genes
    titles = {"xlabel": "-log10 p_gene, default model", "ylabel": "-log10 p_gene, nb"}
    differs, labels = default["is_egene"] != nb["is_egene"], ("called by only one model", "other genes")
    scatter(ax, strength(default["p_gene"]), strength(nb["p_gene"]), differs, labels, diagonal=True, **titles)


def draw_fdr(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=5)
    unguided, guided = cellqtl.open("results").genes, cellqtl.open("guided").genes
    gained = guided["is_egene"] & ~unguided["is_egene"]
    titles = {"xlabel": "-log10 p_gene, up to 6", "ylabel": "-log10 p_reference, up to 20"}
    x, y = strength(guided["p_gene"]).clip(upper=6), strength(guided["p_reference"]).clip(upper=20)
    scatter(ax, x, y, gained, ("calls gained", "other genes"), **titles)


def draw_joint(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=6.5)
    plots.egenes(cellqtl.open(DEMO), ax=ax)


def draw_effects(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=5)
    truth = pd.read_table(DEMO_INPUTS / "truth.tsv")
    rows = cellqtl.open(DEMO).table("effects").merge(truth, on=["cell_type", "gene_id", "variant_id"])
    titles = {"xlabel": "planted log2 fold change, where the lead is causal", "ylabel": "log2_afc"}
    in_lead_type, labels = rows["cell_type"] == rows["lead_cell_type"], ("in the lead's cell type", "in the other")
    scatter(ax, 2 * rows["effect"] / np.log(2), rows["log2_afc"], in_lead_type, labels, diagonal=True, **titles)


def draw_interact(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=5)
    rows = cellqtl.open(DEMO).table("interactions")
    titles = {"xlabel": "log2_afc in the lead's cell type", "ylabel": "in the other cell type"}
    labels = "is_interaction", "no clear difference"
    scatter(ax, rows["log2_afc"], rows["other_log2_afc"], rows["is_interaction"], labels, diagonal=True, **titles)


def draw_stimulation(figure: Figure) -> None:
    for ax, effect in zip(panels(figure, 2), [False, True], strict=True):
        plots.interaction(cellqtl.open("response"), "T_cell", "Gene025", effect=effect, ax=ax)


def draw_trajectories(figure: Figure) -> None:
    figure.set_size_inches(7.8, 5.4)
    for (left, right), gene in zip(figure.subplots(2, 2), ["Gene232", "Gene075"], strict=True):
        plots.interaction(cellqtl.open("dynamic"), "T_cell", gene, ax=left)
        plots.interaction(cellqtl.open("dynamic"), "T_cell", gene, effect=True, ax=right)


def draw_conditional(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=6)
    result = cellqtl.open("results")
    signals = result.table("conditional_signals").query("n_signals == 2")
    second = signals.query("rank == 2").nsmallest(1, "p_gene").iloc[0]
    leads = signals[(signals["gene_id"] == second["gene_id"]) & (signals["cell_type"] == second["cell_type"])]
    pairs = result.pairs(second["gene_id"], cell_type=second["cell_type"])
    titles = {"xlabel": f"kb from the TSS of {second['gene_name']}", "ylabel": "-log10 p_nominal in the run"}
    is_lead, labels = pairs["variant_id"].isin(leads["variant_id"]), ("independent leads", "other variants")
    scatter(ax, pairs["tss_distance"] / 1000, strength(pairs["p_nominal"]), is_lead, labels, **titles)


def draw_finemap(figure: Figure) -> None:
    result, gene = cellqtl.open(DEMO), "gene_id == 'SIMG265' and cell_type == 'T_cell'"
    pips = result.table("finemap_variants").query(gene)[["variant_id", "pip"]]
    pairs = result.pairs("SIMG265", cell_type="T_cell").query("abs(tss_distance) < 300_000").merge(pips)
    in_set = pairs["variant_id"].isin(result.table("credible_sets").query(gene)["variant_id"])
    measures = {"-log10 p_nominal": strength(pairs["p_nominal"]), "pip": pairs["pip"]}
    for ax, (name, values) in zip(panels(figure, 2), measures.items(), strict=True):
        titles = {"xlabel": "kb from the TSS of Gene265", "ylabel": name}
        scatter(ax, pairs["tss_distance"] / 1000, values, in_set, ("credible set", "other variants"), **titles)


def draw_coloc(figure: Figure) -> None:
    result, gwas = cellqtl.open(DEMO), pd.read_table("gwas.tsv.gz", dtype={"chrom": str})
    genes = result.table("coloc").query("signal == 'gene'")
    for ax, hypothesis in zip(panels(figure, 2), ["pp_h4", "pp_h3"], strict=True):
        gene = genes.loc[genes[hypothesis].idxmax()]
        pairs = result.pairs(gene["gene_id"], cell_type=gene["cell_type"])[["chrom", "pos", "p_nominal"]].merge(gwas)
        gwas_p = 2 * special.ndtr(-abs(pairs["beta"] / pairs["se"]))
        ax.plot(strength(pairs["p_nominal"]), strength(gwas_p), "o", color=BLUE, markersize=3)
        title = f"{gene['gene_name']}: {hypothesis} = {gene[hypothesis]:.2f}"
        ax.set(xlabel="-log10 p, eQTL", ylabel="-log10 p, GWAS", title=title)


def draw_trans(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=5)
    pairs = cellqtl.open("results").table("trans_pairs")
    longest = 1.2 * max(pairs["pos"].max(), pairs["gene_tss"].max())
    x = pairs["chrom"].astype(int) + pairs["pos"] / longest
    y = pairs["gene_chrom"].astype(int) + pairs["gene_tss"] / longest
    titles = {"xlabel": "variant's chromosome and position", "ylabel": "gene's chromosome and position"}
    scatter(ax, x, y, pairs["is_significant"], ("is_significant", "other written pairs"), **titles)


def draw_replicate(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=5)
    leads = cellqtl.open("results").table("replication")
    replicated, labels = leads["outcome"] == "replicated", ("replicated", "not replicated")
    scatter(ax, leads["beta"], leads["beta_reference"], replicated, labels, xlabel="beta", ylabel="beta_reference")


def draw_ase(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=5)
    leads = cellqtl.open(DEMO).table("ase").query("status == 'tested'")
    replicates, labels = leads["replicates"].astype(bool), ("replicates", "does not")
    scatter(ax, leads["beta"], leads["effect_share"], replicates, labels, xlabel="beta", ylabel="effect_share")


def draw_export(figure: Figure) -> None:
    (ax,) = panels(figure, 1, width=5)

    def read(name: str) -> pd.DataFrame:
        return pd.read_table(DEMO / "export-mashr" / f"{name}.tsv.gz", index_col=0, nrows=3000)

    z = pd.concat({subset: read(f"{subset}_Bhat") / read(f"{subset}_Shat") for subset in ("strong", "random")})
    is_strong, labels = z.index.get_level_values(0) == "strong", ("strong pairs", "some random pairs")
    scatter(ax, z["B_cell"], z["T_cell"], is_strong, labels, xlabel="z in B_cell", ylabel="z in T_cell")


def draw_simulate(figure: Figure) -> None:
    left, right = panels(figure, 2)
    left.hist(pd.read_table("sim/truth.tsv").drop_duplicates("gene_id")["effect"], bins=30, color=BLUE)
    left.set(xlabel="natural-log fold change per allele", ylabel="eQTLs")
    right.hist(anndata.read_h5ad("sim/cells.h5ad").obs["donor"].value_counts(), bins=20, color=BLUE)
    right.set(xlabel="cells", ylabel="donors")


def render(name: str) -> Image.Image:
    if name in ("sweep", "compare"):  # These commands draw their own.
        return Image.open(next(Path().glob(f"*/{name}.png")))
    if name == "plot":
        picture = Image.open("Gene265.png")
        return picture.resize((picture.width // 2, picture.height // 2), Image.Resampling.LANCZOS)
    if name in REPORT_VIEWS:
        address, height = REPORT_VIEWS[name]
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1200, "height": height})
            page.goto((DEMO / "report.html").resolve().as_uri() + address)
            page.wait_for_selector("main[aria-busy=false]")
            return Image.open(io.BytesIO(page.screenshot()))
    figure, png = Figure(layout="constrained"), io.BytesIO()
    globals()[f"draw_{name.replace('-', '_')}"](figure)
    figure.savefig(png, dpi=100)
    return Image.open(png)


def update_pictures(page: Path) -> None:
    for name in re.findall(r"images/([\w-]+)\.png", page.read_text(encoding="utf-8")):
        # A palette makes the file a third of the size.
        picture = render(name).convert("RGB").quantize(96, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        picture.save(DOCS / "images" / f"{name}.png", optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--inputs-only", action="store_true")
    arguments = parser.parse_args()
    pages = [] if arguments.inputs_only else [page.resolve() for page in arguments.pages]
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        folder.mkdir(exist_ok=True)
        with contextlib.chdir(folder):
            make_inputs()
            for page in pages:
                update_page(page)
                update_pictures(page)


if __name__ == "__main__":
    main()
