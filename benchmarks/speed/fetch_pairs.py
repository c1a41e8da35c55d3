"""The time of `Result.pairs` on a fabricated folder.

14 cell types, 12,320 tested genes each and 4,000 pairs per gene: 690 million pairs in 2,156 files. To save disk, the
cell types' files are hard links to the first's, so they are read from the page cache.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.shared import script
from benchmarks.shared.jobs import WORK
from benchmarks.shared.pages import Sections, table
from cellqtl.io.tables import write_table
from cellqtl.results.files import write_json
from cellqtl.results.pair_files import write_pairs
from cellqtl.results.record import RECORD
from cellqtl.results.result import open_result
from cellqtl.results.tables import GENES, PAIRS

N_TYPES, N_BATCHES, BATCHES_PER_CHROMOSOME, N_GENES, N_VARIANTS, GENE_STEP = 14, 154, 7, 80, 4000, 400


def fabricate(folder: Path) -> None:
    rng, leads, files = np.random.default_rng(0), [], []
    gene = np.repeat(np.arange(N_GENES, dtype=np.int32), N_VARIANTS)
    variant = gene * GENE_STEP + np.tile(np.arange(N_VARIANTS, dtype=np.int32), N_GENES)
    numbers = {column.name: rng.random(len(gene)) for column in PAIRS.columns if column.type == "number"}
    for batch in range(N_BATCHES):
        chrom, first = batch // BATCHES_PER_CHROMOSOME + 1, batch % BATCHES_PER_CHROMOSOME * N_GENES * GENE_STEP
        text = {"cell_type": (0 * gene, ["T0"]), "chrom": (0 * gene, [str(chrom)])}
        text |= dict.fromkeys(("effect_allele", "other_allele"), (variant % 4, list("ACGT")))
        text["gene_id"] = gene, [f"ENSG{batch * N_GENES + n:011d}" for n in range(N_GENES)]
        text["variant_id"] = variant, [f"{chrom}_{first + n}_A_G" for n in range(variant.max() + 1)]
        columns = numbers | {name: pa.DictionaryArray.from_arrays(*coded) for name, coded in text.items()}
        columns["pos"] = (first + variant.astype(np.int64)) * 500 + 1
        columns["tss_distance"] = (variant - gene * GENE_STEP).astype(np.int64) * 500 - 10**6
        pairs = pa.table({name: columns[name] for name in PAIRS.names})
        leads.append(pairs.take(np.arange(N_VARIANTS // 2, len(gene), N_VARIANTS)).to_pandas())
        names = [f"pairs/{number:04d}-{batch:06d}.parquet" for number in range(N_TYPES)]
        write_pairs([pairs], folder / names[0])
        for name in names[1:]:
            (folder / name).hardlink_to(folder / names[0])
        files += names
    genes = pd.concat(leads).assign(
        status="tested", is_egene=False, gene_name=lambda rows: "S" + rows["gene_id"].str[9:]
    )
    genes = genes.assign(**{name: rng.random(len(genes)) for name in GENES.names if name not in genes})
    cell_types = {f"T{number}": {"genes": {"tested": len(genes)}} for number in range(N_TYPES)}
    write_table(pd.concat([genes.assign(cell_type=name) for name in cell_types]), folder / "genes.tsv")
    record = {"program": "cellqtl", "format_version": 1, "files": ["genes.tsv", *files], "cell_types": cell_types}
    write_json(record, folder / RECORD)


def fetch_pairs(work: str = WORK) -> Sections:
    folder = Path(work) / "many-pairs"
    if not (folder / RECORD).exists():
        fabricate(folder)
    result = open_result(folder)
    queries = {
        "the first, which also reads `genes.tsv`": {"gene": "ENSG00000005000"},
        "a gene, in all 14 cell types": {"gene": "S009079"},
        "100 kb, in all 14 cell types": {"region": "chr7:30000000-30100000"},
    }
    rows = []
    for name, query in queries.items():
        start = time.perf_counter()
        result.pairs(**query)
        rows.append({"query": name, "seconds": f"{time.perf_counter() - start:.1f}"})
    yield "fetch-pairs", [table(rows)]


if __name__ == "__main__":
    script.main(fetch_pairs)
