"""Store a slice of tensorQTL's answers on benchmark job A beside this script.

    python -m benchmarks.speed.run --sections A --work WORK
    PYTHONPATH=. python tests/validation/oracles/tensorqtl/make.py WORK

genes.tsv.gz has every gene's lead variant and beta-approximated p-value (1,000 permutations), and its number of pairs.
pairs.tsv.gz has every lead pair and 3,000 random ones. tensorQTL computes in float32. versions.txt is from its log.
"""

import re
import sys
from pathlib import Path

import pandas as pd

from benchmarks.shared.agreement import tensorqtl_genes, tensorqtl_pairs
from benchmarks.shared.jobs import prepare

if __name__ == "__main__":
    here = Path(__file__).parent
    job = prepare("A", Path(sys.argv[1]))
    out = job.folder / "tensorqtl"
    genes, pairs = tensorqtl_genes(out), tensorqtl_pairs(out, job)
    genes["n_variants"] = genes["gene_id"].map(pairs["gene_id"].value_counts())
    chosen = pd.concat([pairs.merge(genes[["gene_id", "variant_id"]]), pairs.sample(3000, random_state=0)])
    chosen = chosen.drop_duplicates().sort_values(["gene_id", "variant_id"])
    for name, table in {"genes": genes, "pairs": chosen}.items():
        compression = {"method": "gzip", "mtime": 0}
        table.to_csv(here / f"{name}.tsv.gz", sep="\t", index=False, float_format="%.8g", compression=compression)
    tensorqtl = re.findall(r"TensorQTL v[\d.]+", (out / "cis.log").read_text())[0]
    plink = (job.folder / "genotypes.log").read_text().splitlines()[0]
    (here / "versions.txt").write_text(f"{tensorqtl}\n{plink}\n")
