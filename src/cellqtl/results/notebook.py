"""How results show themselves at a prompt and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape

import pandas as pd


class Displayed(ABC):
    @abstractmethod
    def _display(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        """A title, a small table, and notes."""

    def __repr__(self) -> str:
        title, table, notes = self._display()
        return "\n".join([title, table.to_string(index=False, max_rows=60), *notes])

    def _repr_html_(self) -> str:
        title, table, notes = self._display()
        paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
        html = table.to_html(index=False, max_rows=60, escape=True, border=0)
        # The classes keep MathJax from reading a label between dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{html}{paragraphs}</div>'
