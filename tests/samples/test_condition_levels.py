import pandas as pd
import pytest

from cellqtl.samples.conditions import describe_condition


@pytest.mark.parametrize(
    "in_order",
    [
        ["naive", "IFN", "LPS"],
        ["pre", "post"],
        ["before", "after"],
        ["placebo", "drug"],
        ["control", "naive", "IFN"],
        ["DMSO", "untreated", "CD3"],
        ["30min", "2h", "16 hours", "5d", "2wk"],
        ["0", "0.5h", "45min", "UT_late"],
        ["day2", "day10"],
    ],
    ids=" ".join,
)
def test_the_control_or_the_earliest_time_is_the_baseline(in_order):
    condition = describe_condition("condition", pd.Series(in_order), sorted(in_order), None)
    assert condition["levels"] == in_order
    assert condition["baseline"] == in_order[0]
