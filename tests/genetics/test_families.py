import numpy as np
import pandas as pd
import pytest
from small_study import SmallStudy

import cellqtl
from cellqtl.association.clustered import Clusters
from cellqtl.association.fold_change import fold_changes
from cellqtl.errors import InputError
from cellqtl.genetics.families import families_of
from cellqtl.genetics.kinship import relationship_matrix


def sibships(rng, frequencies, n_families, size):
    """Variants x donors. Siblings are `n_families` apart."""
    parents = rng.random((2, 2, 1, len(frequencies), n_families)) < frequencies[:, None]
    passed = np.where(rng.random((2, size, len(frequencies), n_families)) < 0.5, *parents)
    return np.hstack(passed.sum(axis=0)).astype(float)


def test_siblings_are_families_and_ancestries_are_not():
    rng = np.random.default_rng(0)
    shared = rng.uniform(0.2, 0.8, 3000)
    calls = np.hstack([sibships(rng, rng.beta(5 * shared, 5 - 5 * shared), n, 2) for n in (15, 45)])
    found = families_of(relationship_matrix([calls], n_donors=120))
    assert found.tolist() == [*range(15)] * 2 + [*range(15, 60)] * 2


def test_errors_hold_among_siblings_only_if_clustered_by_family():
    rng, donor, ones = np.random.default_rng(0), np.arange(160), np.ones((160, 1))
    z = []
    for dosages in sibships(rng, np.full(300, 0.4), 40, 4):
        values = np.exp(0.2 * (rng.normal(size=40)[donor % 40] + rng.normal(size=160)))
        fits = [fold_changes(values, ones[:, 0], ones, dosages, ones, Clusters(donor, by)) for by in (None, donor % 40)]
        z.append([fit.values[0] / fit.se[0] for fit in fits])
    by_donor, by_family = np.std(z, axis=0)
    assert by_donor > 1.2
    assert by_family == pytest.approx(1, abs=0.13)


def test_both_commands_use_the_runs_kinship_and_refuse_few_families(tmp_path):
    small, folders = SmallStudy(tmp_path), {}
    for n_families in (60, 30, 10):
        family, path = np.arange(60) % n_families, tmp_path / f"kinship{n_families}.tsv"
        pd.DataFrame((np.eye(60) + (family == family[:, None])) / 2, small.donors, small.donors).to_csv(path, sep="\t")
        folders[n_families] = small.map(kinship=path, threads=1).folder
    alone, paired = (cellqtl.effects(folders[n], scale="log2", threads=1).effects["df"].median() for n in (60, 30))
    assert paired < 0.85 * alone
    assert set(cellqtl.interact(folders[30], with_="age", threads=1).tests["status"]) == {"tested"}
    for command, options in [(cellqtl.effects, {"scale": "log2"}), (cellqtl.interact, {"with_": "age"})]:
        with pytest.raises(InputError, match="into 10 families"):
            command(folders[10], threads=1, **options)


def test_a_kinship_from_few_variants_does_not_chain_strangers():
    calls = np.random.default_rng(0).binomial(2, 0.4, (100, 80)).astype(float)
    assert len(set(families_of(relationship_matrix([calls], n_donors=80)))) >= 75
