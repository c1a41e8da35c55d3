"""A methods paragraph, from a run's resolved settings."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cellqtl.borrowing.calls import SURE_OF_SHARED, SURE_OF_SPECIFIC
from cellqtl.results.record import CellTypeRecord, JointSummary, RunRecord
from cellqtl.settings.mapping import MappingSettings, RunSettings, class_of_settings

_WORKS = {
    "Benjamini and Hochberg 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical "
    "and powerful approach to multiple testing. J R Stat Soc B 57:289-300.",
    "Cuomo et al. 2021": "Cuomo ASE, Alvari G, Azodi CB, et al. (2021). Optimizing expression quantitative trait locus "
    "mapping workflows for single-cell studies. Genome Biol. doi:10.1186/s13059-021-02407-x.",
    "Liley and Wallace 2021": "Liley J, Wallace C (2021). Accurate error control in high-dimensional association "
    "testing using conditional false discovery rates.",
    "Lun et al. 2016": "Lun ATL, Bach K, Marioni JC (2016). Pooling across cells to normalize single-cell RNA "
    "sequencing data with many zero counts. Genome Biol 17:75.",
    "Ongen et al. 2016": "Ongen H, Buil A, Brown AA, Dermitzakis ET, Delaneau O (2016). Fast and efficient QTL mapper "
    "for thousands of molecular phenotypes. Bioinformatics 32:1479-1485.",
    "Robinson and Oshlack 2010": "Robinson MD, Oshlack A (2010). A scaling normalization method for differential "
    "expression analysis of RNA-seq data. Genome Biol 11:R25.",
    "Stegle et al. 2010": "Stegle O, Parts L, Durbin R, Winn J (2010). A Bayesian framework to account for complex "
    "non-genetic factors in gene expression levels greatly increases power in eQTL studies. PLoS Comput Biol "
    "6:e1000770.",
    "Storey and Tibshirani 2003": "Storey JD, Tibshirani R (2003). Statistical significance for genomewide studies. "
    "PNAS 100:9440-9445.",
    "Storey et al. 2004": "Storey JD, Taylor JE, Siegmund D (2004). Strong control, conservative point estimation and "
    "simultaneous conservative consistency of false discovery rates: a unified approach. J R Stat Soc B 66:187-205.",
    "Xue et al. 2023": "Xue A, Yazar S, Neavin D, Powell JE (2023). Pitfalls and opportunities for applying latent "
    "variables in single-cell eQTL analyses. Genome Biol 24:33.",
}
_NORMALISERS = {
    "scran": "pooled size factors (Lun et al. 2016)",
    "library": "library size",
    "sctransform": "sctransform's residuals",
    "sct-counts": "sctransform's corrected counts",
    "baynorm": "bayNorm",
}
_TRANSFORMS = {
    "rint": "inverse-normal transformed by rank",
    "limix": "quantile-normalised as in limix_qtl",
    "log1p-z": "transformed by log(1 + x) and standardised",
    "none": "used without a further transformation",
}
_FACTORS = {
    "pca": "principal components of expression",
    "peer": "PEER factors (Stegle et al. 2010)",
    "mofa": "MOFA factors",
    "mofa-dense": "MOFA factors without sparsity",
    "ldvae": "factors of a linearly decoded variational autoencoder",
}
_RULES = {
    "auto": "to maximise the expected power",
    "elbow": "at the elbow of the variance explained",
    "be": "by Buja and Eyuboglu's permutation rule",
    "greedy": "by the greedy rule of Xue et al. 2023",
}
_BH = "Benjamini-Hochberg adjustment (Benjamini and Hochberg 1995)"
_CORRECTIONS = {
    "adaptive": "q-values at a fixed lambda of 0.5 (after Storey et al. 2004), none less than its gene's p-value",
    "storey": "q-values (Storey and Tibshirani 2003)",
    "bh": _BH,
    "bonferroni": "Bonferroni's correction",
    "cfdr": "the conditional false discovery rate (adapted from Liley and Wallace 2021)",
}
_ROUNDED = "Fractional counts were rounded after summing or, where single cells were used, at random without bias."
_KINSHIPS = {
    "genotypes": "kinship estimated from the genotypes",
    "ibd": "kinship by descent",
    "file": "a given kinship matrix",
    "none": "the donor",
}
_GUIDES = {
    "signed leads": "signed z-score at our lead variant, less its share of our noise",
    "leads": "p-value at our lead variant",
    "genes": "best p-value for the gene",
}
_MOST_NAMED_COVARIATES = 12


def methods(record: RunRecord, joint: JointSummary | None = None) -> tuple[str, list[str]]:
    """The paragraph, and the works that it cites. `joint` says how the cell types were analysed together."""
    settings = class_of_settings(record["settings"]).as_recorded(record["settings"])
    mapped = [cell_type for cell_type in record["cell_types"].values() if cell_type["genes"].get("tested")]
    if not mapped:
        return "No gene could be tested.", []
    n_donors = _range(cell_type["n_donors"] for cell_type in mapped)
    n_samples = _range(cell_type["n_samples"] for cell_type in mapped)
    scope = f", separately in each of {len(mapped)} cell types" if len(mapped) > 1 else ""
    sentences = [
        f"We mapped cis-eQTLs with cellqtl {record['version']} in {n_donors} donors ({n_samples} samples){scope}."
    ]
    if isinstance(settings, RunSettings):
        sentences += _cells(record, settings)
    sentences += _model(record, settings, mapped)
    sentences.append(_covariates(settings, mapped))
    sentences += _gene_test(record, settings)
    sentences += _correction(record, settings, mapped)
    if joint:
        sentences += _borrowing(joint)
    if settings.shuffle_donors:
        sentences.append("The donors' genotypes were shuffled, as a negative control.")
    text = " ".join(sentences)
    return text, [work for key, work in _WORKS.items() if key in text]


def _range(numbers: Iterable[int]) -> str:
    ordered = sorted(numbers)
    return f"{ordered[0]:,}" if ordered[0] == ordered[-1] else f"{ordered[0]:,} to {ordered[-1]:,}"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _cells(record: RunRecord, settings: RunSettings) -> Iterator[str]:
    if "cells" in record and record["cells"].get("fractional"):
        yield _ROUNDED
    if settings.cell_qc:
        yield (
            f"Runs and cells with a median correlation to other cells below {settings.qc_run_correlation} and "
            f"{settings.qc_cell_correlation}, respectively, were removed."
        )
    if settings.cells_per_donor:
        yield f"At most {settings.cells_per_donor} cells were drawn for each donor."
    by_run = settings.run and settings.by_run
    sample = "donor and run" if by_run else "donor"
    if settings.condition:
        sample = "donor, run and condition" if by_run else "donor and condition"
    if settings.aggregate == "sum":
        subject = "For the factors and gene filters, counts" if settings.model_traits.fits_cells else "Counts"
        yield f"{subject} were summed by {sample} and normalised by TMM (Robinson and Oshlack 2010)."
    else:
        values = "log values" if settings.log and settings.normaliser != "sctransform" else "values"
        yield (
            f"Cells were normalised with {_NORMALISERS[settings.normaliser]}, and the {settings.aggregate} of "
            f"the {values} was taken by {sample}."
        )
    if "cells" in record and (condition := record["cells"].get("condition")):
        yield f"The condition was {condition['column']}, whose baseline is {condition['baseline']}."
    filters = []
    if settings.min_detected > 0:
        filters.append(f"detected in at least {_percent(settings.min_detected)} of samples")
    if settings.min_mean_count > 0:
        filters.append(f"with a mean count of at least {settings.min_mean_count:g}")
    if settings.top_cv2 < 1:
        filters.append(f"in the top {_percent(settings.top_cv2)} by squared coefficient of variation")
    genes = " and ".join(filters) or "with any reads"
    yield f"We kept samples of at least {settings.min_cells} cells, and genes {genes}."


def _model(record: RunRecord, settings: MappingSettings, mapped: list[CellTypeRecord]) -> Iterator[str]:
    model = settings.model_traits
    if model.fits_phenotypes:
        yield f"Each gene's expression was {_TRANSFORMS[settings.transform]}."
    anchor = "transcription start site" if settings.anchor == "tss" else "gene body"
    hwe = f", a Hardy-Weinberg p-value of at least {settings.hwe:g}" if settings.hwe > 0 else ""
    # The first format filtered variants in each cell type's own donors.
    among = " among all donors" if record["format_version"] > 1 else ""
    test = ", by likelihood ratio" if settings.test == "lrt" else ""
    yield (
        f"Variants within {settings.window / 1000:,.10g} kb of the {anchor}, with a minor allele frequency of at "
        f"least {settings.maf:g}{hwe} and a call rate of at least {_percent(settings.call_rate)}{among}, were tested "
        f"with {model.description}{test}."
    )
    if model.is_mixed and model.fits_phenotypes:
        # The record's kinship is the one that was used: too few variants leave a donor effect only.
        by_descent = record["kinship"] == "genotypes" and settings.kinship == "ibd"
        effects = _KINSHIPS["ibd" if by_descent else record["kinship"]]
        if sparse := record.get("sparse_kinship"):
            effects += f" and kept within families ({sparse['n_donors_with_relatives']:,} donors had a relative)"
        if (sampling := mapped[0]["sampling"]) != "none":
            effects += f", and for sampling noise inversely proportional to the number of {sampling}"
        fit = "maximum likelihood" if settings.test == "lrt" else "REML"
        yield f"Its random effects, for {effects}, were fitted once per gene by {fit}."


def _covariates(settings: MappingSettings, mapped: list[CellTypeRecord]) -> str:
    # A categorical covariate is recorded once for each level, as name=level.
    names = dict.fromkeys(name.partition("=")[0] for cell_type in mapped for name in cell_type["covariates"])
    known = list(names)
    for prefix, one, several in (
        ("genotype_pc_", "genotype principal component", "genotype principal components"),
        ("ancestry_axis_", "axis of ancestry", "axes of ancestry"),
    ):
        if n_of_kind := sum(name.startswith(prefix) for name in names):
            known = [name for name in known if not name.startswith(prefix)]
            known.append(f"{n_of_kind} {one if n_of_kind == 1 else several}")
    known = ["sex inferred from the genotypes" if name == "sex_from_genotypes" else name for name in known]
    terms = []
    if known:
        terms.append(", ".join(known) if len(known) <= _MOST_NAMED_COVARIATES else f"{len(known)} known variables")
    if any(n_factors := [cell_type["n_factors"] for cell_type in mapped]):
        factors = f"{_range(n_factors)} {_FACTORS[settings.factor_method]}"
        if set(n_factors) == {1}:
            factors = factors.replace("components", "component").replace("factors", "factor")
        if isinstance(settings.recipe, int):
            factors += f", learnt by recipe {settings.recipe} of Xue et al. 2023"
        if isinstance(settings.n_factors, str):
            factors += f", their number chosen {_RULES[settings.n_factors]}"
        terms.append(factors)
    return f"The covariates were {' and '.join(terms)}." if terms else "No covariates were used."


def _gene_test(record: RunRecord, settings: MappingSettings) -> Iterator[str]:
    if isinstance(genes := settings.only_genes, list):
        yield f"Normalisation and the model used all genes; testing was restricted to a list of {len(genes):,}."
    weights = ", weighted by distance to the TSS and allele frequency," if settings.gene_test == "distance" else ""
    if settings.permutations:
        yield (
            f"Each gene's strongest association{weights} was compared with {settings.permutations:,} permutations of "
            "the donors' scores, with a beta approximation of the tail (after Ongen et al. 2016)."
        )
    else:
        yield (
            f"Each gene's strongest association{weights} was corrected for the variants in its window by "
            "Bonferroni's bound."
        )
    if record["format_version"] > 1:
        yield (
            "For genes whose expression was not normal, such as those with many zeros, small p-values were limited by "
            "a saddlepoint approximation to permuting the genotypes."
        )
    if "sex" in record and settings.permutations:
        yield "On the X chromosome, donors were permuted within sex, as inferred from their genotypes."


def falls_back(cell_type: CellTypeRecord, method: str) -> bool:
    """Whether Benjamini-Hochberg was used in place of `method`: the reference was of no use, or pi0 was not found."""
    if method == "cfdr":
        guide = cell_type.get("guidance")
        return not guide or bool(guide["not_used"])
    return bool(cell_type["fdr_note"])


def _correction(record: RunRecord, settings: MappingSettings, mapped: list[CellTypeRecord]) -> Iterator[str]:
    called = "made each cell type's own calls" if len(mapped) > 1 else "called eGenes"
    if settings.fdr_method == "local":
        yield (
            f"We {called} where a gene had a variant at a local false discovery rate below {settings.fdr:g} "
            "(Xue et al. 2023), which does not control the false discovery rate over genes."
        )
    else:
        guides = [guide for cell_type in mapped if (guide := cell_type.get("guidance"))]
        n_fallen_back = sum(falls_back(cell_type, settings.fdr_method) for cell_type in mapped)
        used = _BH if n_fallen_back == len(mapped) else _CORRECTIONS[settings.fdr_method]
        if 0 < n_fallen_back < len(mapped):
            used += f" or, in {n_fallen_back} of the cell types, {_BH}"
        yield f"We corrected over genes with {used}, and {called} at a level of {settings.fdr:g}."
        if n_fallen_back < len(mapped) and guides and (lookup := record.get("reference")):
            sources = ", ".join(
                "this study's other cell types" if source["same_run"] else Path(source["path"]).name
                for source in lookup["references"]
            )
            guide_used = _GUIDES[guides[0]["by"]]
            yield f"The guide was the reference's ({sources}) {guide_used}, and the combined p-values had {_BH}."


def _borrowing(joint: JointSummary) -> Iterator[str]:
    correction = _BH if joint["notes"] else _CORRECTIONS[joint["fdr_method"]]
    yield (
        "To test for an eQTL in any cell type, we took the best of each type's gene-level test and a test of the "
        "types' summed donor scores, allowing for the overlap of these tests."
    )
    yield f"We corrected these p-values over genes with {correction}, and called eGenes at a level of {joint['fdr']:g}."
    yield (
        "To borrow across cell types, we modelled an eQTL as absent, present or reversed in each type, with noise that "
        "is correlated between types, and learnt the frequencies of such patterns and of effect sizes from all genes "
        "by expectation-maximisation."
    )
    yield (
        "Genes were added to a cell type's own calls in the order of their posterior local false sign rates, for as "
        f"long as the mean rate of its calls was at most {joint['fdr']:g}."
    )
    yield (
        f"An eGene was labelled shared if, with a probability of at least {SURE_OF_SHARED:g}, its strongest eQTL "
        f"acted with one sign in the types that tested it; specific if, with at least "
        f"{SURE_OF_SPECIFIC:g}, it was absent, far weaker or reversed in some; and otherwise undetermined."
    )
