"""The example of docs/development/adding-an-analysis.md works as it is written."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import cellqtl
import cellqtl.commands
from cellqtl import registry
from cellqtl.cli.main import main

PAGE = (Path(__file__).parents[2] / "docs" / "development" / "adding-an-analysis.md").read_text()


@pytest.fixture
def added(tmp_path, monkeypatch):
    folder = tmp_path / "commands" / "variance"
    folder.mkdir(parents=True)
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(code)
    monkeypatch.setattr(cellqtl.commands, "__path__", [*cellqtl.commands.__path__, str(folder.parent)])
    row = eval(re.search(r"^Command\(.*\)", PAGE, re.MULTILINE)[0], vars(registry))
    monkeypatch.setitem(registry.COMMANDS, row.name, row)
    yield
    for module in [name for name in sys.modules if name.startswith("cellqtl.commands.variance")]:
        del sys.modules[module]


def test_a_folder_and_a_row_make_an_analysis(added, study, capsys):
    run = study.map()
    main(["variance", str(run.folder), "--min-share", "0.01"])
    assert "variance_explained.tsv has" in capsys.readouterr().out
    shares = cellqtl.variance(run.folder, min_share=0.01).shares
    egenes = run.genes.query("is_egene")
    assert len(shares) == len(egenes) > 0
    expected = 2 * egenes["effect_allele_freq"] * (1 - egenes["effect_allele_freq"]) * egenes["beta"] ** 2
    np.testing.assert_allclose(cellqtl.open(run.folder).table("variance_explained")["share"], expected)
    assert "Variance explained" in (run.folder / "report.html").read_text()
    with pytest.raises(cellqtl.InputError, match="other min_share"):
        cellqtl.variance(run.folder)
