"""What is made from the settings and the tables is up to date."""

import ast

import pytest

from docs.api_stub import STUB, stub_text
from docs.make_reference import PAGES

FIX = "Run python -m docs.make_reference"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_reference_page_is_up_to_date(path):
    assert path.read_text(encoding="utf-8") == PAGES[path](), FIX


def test_the_stub_for_editors_is_up_to_date():
    assert ast.dump(ast.parse(STUB.read_text())) == ast.dump(ast.parse(stub_text())), FIX
