import numpy as np


def said(result, words):
    """The warning with these words, which must be in the report too."""
    (warning,) = (text for text in result.record["warnings"] if words in text)
    assert words in (result.folder / "report.html").read_text()
    return warning


def test_sound_genotypes_give_no_warning(study):
    study.calls[::20, :10] = np.nan
    assert not any("not tested" in text for text in study.map(permutations=0).record["warnings"])


def test_variants_lost_to_scattered_missing_calls(study):
    study.calls[np.random.default_rng(0).random(study.calls.shape) < 0.15] = np.nan
    result = study.map(permutations=0)
    counts = result.record["cell_types"]["all"]["variants_in_windows"]
    warning = said(result, "call rate is under")
    assert f"{counts['call_rate'] / sum(counts.values()):.0%} of the variants" in warning
    assert "About 15% of all calls are missing" in warning


def test_donors_without_calls_are_named(study):
    study.calls[200:, 3:11] = np.nan
    assert "8 donors ('D10', 'D3'," in said(study.map(permutations=0), "call rate is under")


def test_inbred_lines_are_told_to_turn_the_hardy_weinberg_test_off(study):
    study.calls = 2 * (study.calls > 0).astype(np.float32)
    assert "--hwe 0" in said(study.map(permutations=0), "fail the Hardy-Weinberg test")


def test_variants_at_which_everyone_is_heterozygous(study):
    study.calls[::2] = 1
    said(study.map(permutations=0), "all donors have the same genotype")
