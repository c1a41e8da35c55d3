"""A methods paragraph, from a run's resolved settings."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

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
_MODELS = {
    "lmm": "a linear mixed model (after Cuomo et al. 2021)",
    "lm": "a linear model",
    "pearson": "Pearson's correlation with the residuals on the covariates",
    "spearman": "Spearman's correlation with the residuals on the covariates",
    "nb": "a negative binomial mixed model of summed counts",
    "cell-lmm": "a linear mixed model of single cells",
    "zinb": "a zero-inflated negative binomial model of single cells",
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
_Record = dict[str, Any]


def methods(record: _Record) -> tuple[str, list[str]]:
    """The paragraph, and the works that it cites."""
    settings = record["settings"]
    mapped = [own for own in record["cell_types"].values() if own["genes"].get("tested")]
    if not mapped:
        return "No gene could be tested.", []
    scope = f", separately in each of {len(mapped)} cell types" * (len(mapped) > 1)
    text = " ".join(
        [
            f"We mapped cis-eQTLs with cellqtl {record['version']} in {_range(own['n_donors'] for own in mapped)} "
            f"donors ({_range(own['n_samples'] for own in mapped)} samples){scope}.",
            *([_ROUNDED] if record.get("cells", {}).get("fractional") else []),
            *(_cells(settings) if settings.get("cells") else []),
            *_model(record, mapped),
            *_restriction(settings),
            *_significance(record, mapped),
        ]
    )
    return text, [work for key, work in _WORKS.items() if key in text]


def _range(numbers: Iterable[int]) -> str:
    ordered = sorted(numbers)
    return f"{ordered[0]:,}" if ordered[0] == ordered[-1] else f"{ordered[0]:,} to {ordered[-1]:,}"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _cells(settings: _Record) -> Iterator[str]:
    if settings["cell_qc"]:
        yield (
            f"Runs and cells with a median correlation to other cells below {settings['qc_run_correlation']} and "
            f"{settings['qc_cell_correlation']}, respectively, were removed."
        )
    if settings["cells_per_donor"]:
        yield f"At most {settings['cells_per_donor']} cells were drawn for each donor."
    unit = "donor and run" if settings["run"] and settings["by_run"] else "donor"
    if settings["aggregate"] == "sum":
        subject = "For the factors and gene filters, counts" if settings["model"] == "zinb" else "Counts"
        yield f"{subject} were summed by {unit} and normalised by TMM (Robinson and Oshlack 2010)."
    else:
        logged = settings["log"] and settings["normaliser"] != "sctransform"
        yield (
            f"Cells were normalised with {_NORMALISERS[settings['normaliser']]}, and the {settings['aggregate']} of "
            f"the {'log ' * logged}values was taken by {unit}."
        )
    rules = [f"detected in at least {_percent(settings['min_detected'])} of samples"] * (settings["min_detected"] > 0)
    rules += [f"with a mean count of at least {settings['min_mean_count']:g}"] * (settings["min_mean_count"] > 0)
    rules += [f"in the top {_percent(settings['top_cv2'])} by squared coefficient of variation"] * (
        settings["top_cv2"] < 1
    )
    genes = " and ".join(rules) or "with any reads"
    yield f"We kept samples of at least {settings['min_cells']} cells, and genes {genes}."


def _model(record: _Record, mapped: list[_Record]) -> Iterator[str]:
    settings, model = record["settings"], record["settings"]["model"]
    if model not in ("nb", "cell-lmm", "zinb"):
        yield f"Each gene's expression was {_TRANSFORMS[settings['transform']]}."
    hwe = f", a Hardy-Weinberg p-value of at least {settings['hwe']:g}" * (settings["hwe"] > 0)
    among = " among all donors" * (record["format_version"] > 1)
    yield (
        f"Variants within {settings['window'] / 1000:,.10g} kb of the "
        f"{'transcription start site' if settings['anchor'] == 'tss' else 'gene body'}, with a minor allele frequency "
        f"of at least {settings['maf']:g}{hwe} and a call rate of at least {_percent(settings['call_rate'])}{among}, "
        f"were tested with {_MODELS[model]}{', by likelihood ratio' * (settings['test'] == 'lrt')}."
    )
    if model == "lmm":
        # The record's kinship is the one that was used: too few variants leave a donor effect only.
        kinships = {"genotypes": "kinship estimated from the genotypes", "file": "a given kinship matrix"}
        kinships |= {"ibd": "kinship by descent", "none": "the donor"}
        by_descent = record["kinship"] == "genotypes" and settings["kinship"] == "ibd"
        effects = kinships["ibd" if by_descent else record["kinship"]]
        if (sampling := mapped[0]["sampling"]) != "none":
            effects += f", and for sampling noise inversely proportional to the number of {sampling}"
        fit = "maximum likelihood" if settings["test"] == "lrt" else "REML"
        yield f"Its random effects, for {effects}, were fitted once per gene by {fit}."
    names = list(dict.fromkeys(name.partition("=")[0] for own in mapped for name in own["covariates"]))
    known = [name for name in names if not name.startswith("genotype_pc_")]
    known += [f"{len(names) - len(known)} genotype principal components"] * (known != names)
    known = ["sex inferred from the genotypes" if name == "sex_from_genotypes" else name for name in known]
    terms = [", ".join(known) if len(known) <= 12 else f"{len(known)} known variables"] * bool(known)
    if any(own["n_factors"] for own in mapped):
        factors = f"{_range(own['n_factors'] for own in mapped)} {_FACTORS[settings['factor_method']]}"
        if factors.startswith("1 ") and " to " not in factors:
            factors = factors.replace("components", "component").replace("factors", "factor")
        factors += f", learnt by recipe {settings['recipe']} of Xue et al. 2023" * isinstance(settings["recipe"], int)
        rule = _RULES.get(settings["n_factors"])
        terms.append(f"{factors}, their number chosen {rule}" if rule else factors)
    yield f"The covariates were {' and '.join(terms)}." if terms else "No covariates were used."


def _restriction(settings: _Record) -> Iterator[str]:
    if genes := settings.get("only_genes"):
        yield f"Normalisation and the model used all genes; testing was restricted to a list of {len(genes):,}."


def _significance(record: _Record, mapped: list[_Record]) -> Iterator[str]:
    settings, method = record["settings"], record["settings"]["fdr_method"]
    weights = ", weighted by distance to the TSS and allele frequency," * (settings["gene_test"] == "distance")
    judged = (
        f"compared with {settings['permutations']:,} permutations of the donors' scores, with a beta approximation "
        "of the tail (after Ongen et al. 2016)"
        if settings["permutations"]
        else "corrected for the variants in its window by Bonferroni's bound"
    )
    yield f"Each gene's strongest association{weights} was {judged}."
    if record["format_version"] > 1:
        yield (
            "For genes whose expression was not normal, such as those with many zeros, small p-values were limited by "
            "a saddlepoint approximation to permuting the genotypes."
        )
    if "sex" in record and settings["permutations"]:
        yield "On the X chromosome, donors were permuted within sex, as inferred from their genotypes."
    if method == "local":
        yield (
            f"Genes with a variant at a local false discovery rate below {settings['fdr']:g} were called eGenes "
            "(Xue et al. 2023), which does not control the false discovery rate over genes."
        )
    else:
        unguided = [not own.get("guidance") or own["guidance"]["not_used"] for own in mapped]
        instead = sum(map(bool, unguided if method == "cfdr" else [own["fdr_note"] for own in mapped]))
        used = _BH if instead == len(mapped) else _CORRECTIONS[method]
        if 0 < instead < len(mapped):
            used += f" or, in {instead} of the cell types, {_BH}"
        yield f"We corrected over genes with {used}, and called eGenes at a level of {settings['fdr']:g}."
        if method == "cfdr" and instead < len(mapped):
            yield _guidance(record, [own["guidance"] for own in mapped if own.get("guidance")])
    if settings["shuffle_donors"]:
        yield "The donors' genotypes were shuffled, as a negative control."


def _guidance(record: _Record, guidance: list[_Record]) -> str:
    sources = ", ".join(
        "this study's other cell types" if source["same_run"] else Path(source["path"]).name
        for source in record["reference"]["references"]
    )
    guide = {
        "signed leads": "signed z-score at our lead variant, less its share of our noise",
        "leads": "p-value at our lead variant",
        "genes": "best p-value for the gene",
    }[guidance[0]["by"]]
    return f"The guide was the reference's ({sources}) {guide}, and the combined p-values had {_BH}."
