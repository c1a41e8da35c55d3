from importlib.util import find_spec

import numpy as np
import pytest
from cell_data import make_adata
from numpy.testing import assert_array_equal
from scipy import sparse

from cellqtl.errors import InputError
from cellqtl.io.cells import open_cells
from cellqtl.samples import ldvae
from cellqtl.samples.cell_labels import label_cells
from cellqtl.settings.mapping import RunSettings

pytestmark = pytest.mark.skipif(find_spec("scvi") is None, reason="the ldvae extra is not installed")

rng = np.random.default_rng(0)
NAMES = [f"D{donor}" for donor in range(30)]
DONORS = np.repeat(np.arange(30), 30)
PLANTED = rng.normal(size=(30, 2))
LOADINGS = rng.normal(size=(2, 120)) * [[0.35], [0.8]] * (np.arange(120) >= 60)
COUNTS = rng.poisson(np.exp(1 + (PLANTED[DONORS] + rng.normal(0, 0.3, (900, 2))) @ LOADINGS))
COUNTS[0] = 0


def factors(adata=None, *, samples=NAMES, n_factors=3, epochs=2, seed=0, threads=1):
    cells = open_cells(study() if adata is None else adata)
    labels = label_cells(cells, donor="donor", run=None, cell_type="kind")
    settings = RunSettings.model_construct(ldvae_epochs=epochs, seed=seed, threads=threads)
    return ldvae.ldvae_factors(cells, labels, settings, "T", samples, n_factors)


def study():
    return make_adata(COUNTS, donor=np.array(NAMES)[DONORS], kind=np.where(np.arange(900) % 10 == 9, "B", "T"))


@pytest.fixture(autouse=True)
def small_caps(monkeypatch):
    monkeypatch.setattr(ldvae, "_MAX_CELLS", 513)
    monkeypatch.setattr(ldvae, "_MAX_GENES", 60)


def test_planted_factors_are_recovered_without_a_trace(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    scores = factors(epochs=60)
    assert scores.shape == (30, 3)
    residuals = np.linalg.lstsq(np.column_stack([np.ones(30), scores]), PLANTED)[1]
    assert (residuals / 30 / PLANTED.var(axis=0) < 0.1).all()
    assert abs(np.corrcoef(scores[:, 0], PLANTED[:, 1])[0, 1]) > 0.8
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_only_the_seed_and_the_cell_types_own_counts_matter():
    scores = factors()
    adata = study()
    order = np.random.default_rng(1).permutation
    adata = adata[adata.obs["kind"] == "T"][order(810)][:, order(120)].copy()
    adata.X = sparse.csc_matrix(adata.X)
    assert_array_equal(factors(adata, samples=NAMES[::-1], threads=2)[::-1], scores)
    assert not np.allclose(factors(seed=1), scores)


def test_an_interruption_stays_one(monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    factors(epochs=1)
    monkeypatch.setattr("scvi.module.LDVAE.loss", interrupt)
    with pytest.raises(KeyboardInterrupt):
        factors()


def test_impossible_requests_are_explained():
    adata = study().copy()
    adata.X[(adata.obs["donor"] == "D1").to_numpy()] = 0
    with pytest.raises(InputError, match="no 'T' cell with reads for 'D1'"):
        factors(adata)
    with pytest.raises(InputError, match="cannot fit 60 factors"):
        factors(n_factors=60)
    with pytest.raises(InputError, match="at least 1 epoch"):
        factors(epochs=0)


def test_diverging_training_is_explained(monkeypatch, capfd):
    monkeypatch.setattr("cellqtl.latent.ldvae._LEARNING_RATE", 1e9)
    with pytest.raises(InputError, match="broke down"):
        factors()
    assert capfd.readouterr() == ("", "")
