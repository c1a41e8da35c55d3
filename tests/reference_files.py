"""Lead variants, and other studies' results for them."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from cellqtl.cis.references import open_references
from cellqtl.settings.references import ReferenceSettings

N_GENES, N_VARIANTS = 30, 20


def all_pairs(seed=0):
    """A study in cellqtl's columns. Its variants are the same for every seed."""
    gene, variant = np.divmod(np.arange(N_GENES * N_VARIANTS), N_VARIANTS)
    rng = np.random.default_rng(seed)
    z, se = rng.normal(size=len(gene)), rng.uniform(0.1, 0.3, len(gene))
    pos = 1_000_000 * (gene + 1) + 100 * variant
    return pd.DataFrame(
        {"cell_type": "T", "gene_id": [f"ENSG{n:011}" for n in gene], "gene_name": [f"SYM{n}" for n in gene]}
        | {"variant_id": [f"rs{n}" for n in range(len(gene))], "chrom": "1", "pos": pos, "tss": pos - 100 * variant}
        | {"effect_allele": "G", "other_allele": "A", "beta": z * se, "se": se, "p_nominal": 2 * norm.sf(abs(z))}
    )


def leads_of(pairs):
    """Every other one counts the other allele."""
    leads = pairs[3::N_VARIANTS].copy()
    leads.loc[leads.index[::2], ["effect_allele", "other_allele"]] = ["A", "G"]
    leads.loc[leads.index[::2], "beta"] *= -1
    return leads


def save(table, path):
    if path.suffix == ".parquet":
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_parquet(path, index=False)
    else:
        table.to_csv(path, sep="\t", index=False, na_rep="NA")
    return path


def look_up(reference, leads, *, build=None, run_folder=None, **options):
    references = open_references(ReferenceSettings.resolve(reference=reference, **options), build=build)
    return references.look_up(leads, run_folder=run_folder)
