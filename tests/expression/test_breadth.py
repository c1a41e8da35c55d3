import numpy as np

from cellqtl.expression.breadth import too_few_genes


def test_many_sparse_genes_are_broad_and_few_are_not():
    counts = np.random.default_rng(0).poisson(0.2, (2000, 60))
    assert too_few_genes(counts) is None
    assert "0 of 300 genes" in too_few_genes(counts[:300])
