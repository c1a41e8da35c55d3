"""Result folders of any size, made from a small real one without mapping."""

import json
import shutil
from itertools import combinations

import numpy as np
import pandas as pd

import cellqtl
from cellqtl.io.digest import sha256_of
from cellqtl.io.tables import write_table
from cellqtl.results.joint_tables import CELL_TYPE_PAIRS, JOINT, JOINT_TABLES, SHARING


def fabricate(small, out, names, n_genes, share):
    """About `share` of each cell type's genes are eGenes."""
    rng = np.random.default_rng(0)
    shutil.copytree(small.folder, out, ignore=shutil.ignore_patterns("report.html"))
    record, data = (json.loads((out / name).read_text()) for name in ("run.json", "report_data.json"))
    first = next(iter(record["cell_types"]))
    own = small.genes.query("cell_type == @first and status == 'tested'").sort_values("p_gene")
    template = own.iloc[np.arange(n_genes) % len(own)].reset_index(drop=True)
    later = template.index[len(own) :]
    template.loc[later, "gene_id"] = [f"ENSG{number:011d}.12" for number in later]
    template.loc[later, "gene_name"] = [f"GENE{number}" for number in later]
    template.loc[later, "variant_id"] = [f"chr11_{100_000_000 + 977 * number}_A_G_b38" for number in later]
    tables, records = [], {}
    for name in names:
        found = np.arange(n_genes) < rng.uniform(0.5, 1.5) * share * n_genes * rng.uniform(0, 2, n_genes)
        p = np.where(found, 10 ** -(3 + rng.exponential(5, n_genes)), rng.uniform(size=n_genes))
        tables.append(template.assign(cell_type=name, p_gene=p, q=np.minimum(7 * p, 1), is_egene=found))
        records[name] = record["cell_types"][first] | {"genes": {"tested": n_genes}, "n_egenes": int(found.sum())}
    write_table(pd.concat(tables), out / "genes.tsv")
    plot = small.table("gene_plots").drop(columns=["cell_type", "gene_id"]).head(1)
    pd.concat(tables)[["cell_type", "gene_id"]].merge(plot, how="cross").to_parquet(out / "gene_plots.parquet")
    samples = pd.read_csv(out / "samples_used.tsv", sep="\t").query("cell_type == @first")
    write_table(pd.concat([samples.assign(cell_type=name) for name in names]), out / "samples_used.tsv")
    (out / "run.json").write_text(json.dumps(record | {"cell_types": records}))
    (out / "report_data.json").write_text(json.dumps({"cell_types": dict.fromkeys(names, data["cell_types"][first])}))
    return cellqtl.open(out)


def add_joint_tables(run, *, n_egenes, n_borrowed):
    """Give a fabricated run the joint tables. Its first genes are the eGenes, and each cell type's borrowed calls.

    Half of the eGenes are shared, and a sixth specific. The first pair of cell types has only one gene.
    """
    rng, genes = np.random.default_rng(1), run.genes
    names, rank = list(run.record["cell_types"]), genes.groupby("cell_type").cumcount()
    is_active = rank < genes["cell_type"].map(dict(zip(names, n_borrowed, strict=True)))
    log2_afc, se, lfsr = rng.uniform(0.01, 0.04, (3, len(genes)))
    sharing = genes.assign(is_active=is_active, is_own_call=genes["is_egene"], log2_afc=log2_afc, se=se)
    SHARING.write(sharing.assign(lfsr=np.where(is_active, lfsr, 0.9), p_active=0.5), run.folder)

    joint = genes.drop_duplicates("gene_id").reset_index(drop=True).reindex(columns=JOINT.names)
    is_egene = joint.index < n_egenes
    labels = np.resize(["shared", "undetermined", "shared", "specific", "shared", "undetermined"], len(joint))
    p_joint = np.select([is_egene, joint.index < n_egenes + 10], [1e-6, 0.025], 0.9)
    joint = joint.assign(is_egene=is_egene, sharing=np.where(is_egene, labels, None), p_joint=p_joint, n_active=1)
    JOINT.write(joint.assign(n_cell_types=len(names), best_cell_type=names[0]), run.folder)

    pairs = pd.DataFrame(combinations(sorted(names), 2), columns=["cell_type", "other_cell_type"])
    pairs["n_genes"] = np.where(pairs.index == 0, 1, 50)
    pairs["same_sign"] = rng.uniform(0.5, 1, len(pairs))
    CELL_TYPE_PAIRS.write(pairs.assign(within_twofold=0.7 * pairs["same_sign"]), run.folder)

    digests = {table.file: sha256_of(run.folder / table.file) for table in JOINT_TABLES}
    summary = {"fdr": 0.05, "fdr_method": "bh", "notes": [], "sha256": digests}
    files = [*run.record["files"], *digests]
    (run.folder / "run.json").write_text(json.dumps(run.record | {"joint": summary, "files": files}))
    return cellqtl.open(run.folder)
