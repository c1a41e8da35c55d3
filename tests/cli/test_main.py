import json
import re
import subprocess
import sys

import pytest

from cellqtl.cli.main import main
from cellqtl.registry import COMMANDS
from cellqtl.settings.base import flag_of


def flags(files):
    return [word for name, path in files.items() for word in (f"--{name}", str(path))]


def test_the_demo_finds_most_planted_eqtls(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "cellqtl", "demo", "--out", tmp_path], capture_output=True, text=True, check=True
    )
    scores = re.findall(r"_cell +\d+ +\d+ +(\d+)% +\d+ +([\d.]+)%", done.stdout)
    assert len(scores) == 4  # own and borrowed calls, in two cell types
    assert all(int(power) > 50 and float(false_share) < 10 for power, false_share in scores)


def test_flags_override_the_settings_file(study, tmp_path, capsys):
    (tmp_path / "settings.toml").write_text('gene-test = "min-p"\nmaf = 0.2\nwindow = 5000\n')
    main(
        [
            "map",
            *flags(study.files()),
            "--config",
            str(tmp_path / "settings.toml"),
            "--window",
            "70000",
            "--no-pairs",
            "--out",
            str(tmp_path / "out"),
        ]
    )
    settings = json.loads((tmp_path / "out" / "run.json").read_text())["settings"]
    assert (settings["gene_test"], settings["maf"], settings["window"]) == ("min-p", 0.2, 70_000)
    assert not (tmp_path / "out" / "pairs").exists()
    assert re.search(r"all +60 +80 +0 +24 +0 +\d+", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("extra", "message"),
    [([], "--out is required"), (["--out", "unused", "--model", "glm"], "--model is 'glm'; expected: 'lmm', 'lm'")],
)
def test_a_mistake_gets_one_message(study, extra, message):
    with pytest.raises(SystemExit, match=message):
        main(["map", *flags(study.files()), *extra])


def test_help_does_not_load_the_numerical_libraries():
    code = "import sys, cellqtl.cli.main as cli; cli.build_parser().format_help(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def help_of(capsys, *command):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    return capsys.readouterr().out


def test_the_overview_lists_each_command_once_and_answers_a_bare_call(capsys):
    overview = help_of(capsys)
    assert re.findall(r"^  ([a-z]+) ", overview, re.MULTILINE) == list(COMMANDS)
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert capsys.readouterr().err == overview


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_each_option_once(command, capsys):
    listed = re.findall(r"^  (--[\w-]+)", help_of(capsys, command), re.MULTILINE)
    fields = COMMANDS[command].settings.model_fields
    expected = [flag_of(name) for name, field in fields.items() if not field.json_schema_extra["positional"]]
    assert sorted(listed) == sorted([*expected, "--config"])


def test_help_starts_with_the_required_and_the_common_options(capsys):
    usage, _, required, common, *_ = help_of(capsys, "run").split("\n\n")
    assert usage == "usage: cellqtl run --cells FILE... --genotypes FILE... --donor COLUMN --out DIR [options]"
    assert re.findall(r"^  (--[\w-]+)", required, re.MULTILINE) == ["--cells", "--genotypes", "--donor", "--out"]
    assert "--cell-type" in common
    assert "--zinb-part" not in common


def test_mapping_a_table_does_not_load_the_readers_of_cells():
    code = "import sys, cellqtl; cellqtl.map; print(sorted({'h5py', 'anndata', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_command_imports_no_large_library_that_it_does_not_use(study, tmp_path):
    code = "import sys; from cellqtl.cli.main import main; main(); print(*sys.modules)"
    study.map()  # compiling would import more
    command = [sys.executable, "-c", code, "map", *flags(study.files()), "--out", tmp_path / "out"]
    imported = set(subprocess.check_output(command, text=True).splitlines()[-1].split())
    unused = {"scipy.optimize", "scipy.stats", "numpy.f2py.f2py2e", "numba.np.polynomial", "cellqtl.commands.ase"}
    assert "cellqtl.cis.mapping" in imported
    assert imported & unused == set()
