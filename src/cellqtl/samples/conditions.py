"""The levels of a condition, such as a stimulus or a time point: their order, and which is the baseline."""

import re

import pandas as pd

from cellqtl.errors import InputError, examples, missing_name
from cellqtl.results.record import ConditionRecord
from cellqtl.samples.cell_columns import spelling
from cellqtl.settings.limits import MOST_LEVELS

_CONTROL = re.compile(
    r"control|ctrl|ctl|baseline|mock|vehicle|dmso|pbs|placebo|resting|rest|none|ut|ns|"
    r"(un|non|not?)[-_ ]?(stim|stimulated|treated|infected|exposed|activated)",
    re.IGNORECASE,
)
_BEFORE_TREATMENT = re.compile(r"na[iï]ve|before|pre([-_ ]?(stim|treatment|infection|vaccination))?", re.IGNORECASE)
_TIME = re.compile(r"(-?\d+(?:\.\d+)?)[_ ]?(min|minute|h|hr|hour|d|day|w|wk|week)s?", re.IGNORECASE)
_MINUTES_BY_INITIAL = {"m": 1, "h": 60, "d": 24 * 60, "w": 7 * 24 * 60}
_NUMBER = re.compile(r"((?:^-)?\d+(?:\.\d+)?)")


def describe_condition(name: str, column: pd.Series, levels: list[str], baseline: str | None) -> ConditionRecord:
    """Put the `levels` of this column of the cells in order, and choose the baseline unless it is given.

    It is the first. Unless the column is an ordered category, levels that are named like a control come first.
    """
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"The column {name!r} has {len(levels):,} levels ({examples(levels)}), and a condition may have "
            f"{MOST_LEVELS}. Merge some. A number of each cell, such as pseudotime, needs no --condition: store it as "
            "numbers, and give it to `cellqtl interact --with`."
        )
    in_order = stated_order(column, levels) or _likely_order(levels)
    if baseline is None:
        baseline = in_order[0]
    elif baseline not in levels:
        raise missing_name(baseline, "level", f"the column {name!r}", in_order)
    return ConditionRecord(column=name, levels=in_order, baseline=baseline)


def stated_order(column: pd.Series, levels: list[str]) -> list[str] | None:
    """The levels in the order of an ordered category. None for any other column."""
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered):
        return None
    return [level for level in dict.fromkeys(map(spelling, column.cat.categories)) if level in levels]


def _likely_order(levels: list[str]) -> list[str]:
    def place(level: str) -> tuple[bool, bool, list[str | float]]:
        return not _CONTROL.fullmatch(level), not _BEFORE_TREATMENT.fullmatch(level), _numbers_by_value(level)

    return sorted(levels, key=place)


def _numbers_by_value(level: str) -> list[str | float]:
    """A key by which `2h` comes after `30min`, and before `16h`."""
    if time := _TIME.fullmatch(level):
        return ["", float(time[1]) * _MINUTES_BY_INITIAL[time[2][0].lower()]]
    return [float(part) if place % 2 else part for place, part in enumerate(_NUMBER.split(level))]
