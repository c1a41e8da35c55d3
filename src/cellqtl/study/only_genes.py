"""`--only-genes`: which genes are tested. All genes still go into the factors and the model."""

import logging

import pandas as pd

from cellqtl.errors import examples, nothing_shared
from cellqtl.io.genes.annotation import without_version
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

NOT_SELECTED = "not_selected"
_PLACE = ["chrom", "start", "end", "strand"]


def unselected_genes(study: Study) -> pd.Series:
    """For each of the study's genes, whether the list leaves it out. Without a list, none is left out."""
    genes, annotation, listed = study.genes, study.annotation, study.settings.only_genes
    if not isinstance(listed, list):
        return pd.Series(False, genes.index)
    stable_ids = genes["gene_id"].map(without_version)
    # The expression may go by symbols and the list by IDs, which then only the annotation has.
    annotated = genes[_PLACE].reset_index(names="gene").merge(annotation, on=_PLACE)
    annotated_ids = annotated.set_index("gene")["gene_id"].map(without_version)
    names = pd.concat([stable_ids, genes["gene_name"], annotated_ids])

    selected = names[names.isin([without_version(name) for name in listed])]
    if selected.empty:
        fix = "List the IDs or symbols that the expression or the annotation has."
        raise nothing_shared("genes", "--only-genes", listed, "the expression", genes["gene_id"], fix)
    matched = set(selected)
    if unknown := [name for name in listed if without_version(name) not in matched]:
        logger.warning("%d genes of --only-genes are not in the expression: %s.", len(unknown), examples(unknown))
    return pd.Series(~genes.index.isin(selected.index), genes.index)
