from itertools import count, islice

import pytest

from cellqtl.io.threads import map_ahead


@pytest.mark.parametrize("n_items", [0, 1, 50])
def test_outcomes_come_in_order(n_items):
    assert list(map_ahead(str, range(n_items), 3)) == list(map(str, range(n_items)))


def test_only_a_few_items_are_taken_ahead():
    items = count()
    assert list(islice(map_ahead(str, items, 2), 2)) == ["0", "1"]
    assert next(items) < 10


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_ahead(lambda number: 1 / number, [1, 0, 2]))
