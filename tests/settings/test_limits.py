import numpy as np
import pandas as pd
import pytest
from small_study import N_DONORS, pairs_of

import cellqtl
from cellqtl.cis import plan
from cellqtl.io.genotypes.dataset import Genotypes
from cellqtl.settings import limits
from cellqtl.settings.limits import MOST_SAMPLES, available_cores


def test_too_many_samples_are_refused_before_any_output(study, tmp_path):
    names = [f"S{number}" for number in range(MOST_SAMPLES + 1)]
    study.samples = pd.DataFrame({"sample": names, "donor": np.resize(study.donors, len(names))})
    study.phenotypes, study.covariates = pd.DataFrame(1, study.phenotypes.index[:2], names), None
    with pytest.raises(cellqtl.InputError, match=r"30,001 samples of one cell type.*at most 30,000"):
        study.map(out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"), [({"n_factors": 498}, "501 covariates"), ({"window": 10**8}, "--window")]
)
def test_settings_past_a_limit_are_refused(study, options, message):
    with pytest.raises(cellqtl.InputError, match=message):
        study.map(**options)


def test_slurms_cores_are_kept_to(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert available_cores() == 1


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/jobs/7", {"jobs/cpu.max": "300000 100000", "jobs/7/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/docker/a1", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("1:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "25000", "cpu/job/cpu.cfs_period_us": "50000"}, 1),
        ("1:cpuset:/job", {"cpu/job/cpu.cfs_quota_us": "25000", "cpu/job/cpu.cfs_period_us": "50000"}, 64),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cpu_quotas_are_kept_to(tmp_path, monkeypatch, own, files, cores):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    assert available_cores() == cores


def test_the_output_has_no_value_per_donor(study):
    """So it cannot hold genotypes: no table has a row or a column for each donor, beyond their numbers of cells."""
    result = study.map()
    tables = {path.name: pd.read_csv(path, sep="\t") for path in result.folder.glob("*.tsv*")} | {
        "pairs": pairs_of(result)
    }
    assert list(tables.pop("samples_used.tsv")) == ["cell_type", "sample", "donor", "n_cells"]
    assert all(
        table.shape[1] < N_DONORS / 2 and not table.isin(study.donors).any(axis=None) for table in tables.values()
    )
    assert {path.suffix for path in result.folder.rglob("[!.]*") if path.is_file()} == {
        ".tsv",
        ".gz",
        ".json",
        ".parquet",
        ".html",
    }
    assert not any("D59" in (result.folder / name).read_text() for name in ("run.json", "report.html"))


def test_genotypes_are_read_a_few_windows_at_a_time(study, monkeypatch):
    sizes, read = [], Genotypes.read
    monkeypatch.setattr(
        Genotypes, "read", lambda self, rows, donors: sizes.append(len(rows)) or read(self, rows, donors)
    )
    monkeypatch.setattr(plan, "MOST_GENOTYPES", 100 * N_DONORS)
    study.calls = np.tile(study.calls, (10, 1))
    study.chroms, study.positions = ["1"] * len(study.calls), 250 * np.arange(1, len(study.calls) + 1)
    study.genes["chrom"] = "1"
    result = study.map(window=100_000)
    assert max(sizes) < sum(result.record["cell_types"]["all"]["variants_in_windows"].values()) / 2
