"""The whole figure: a row for each cell type, with its locus, its expression by genotype and its effect.

It is laid out in inches from the top. A layout engine would take longer than all the rest.
"""

import io
import textwrap
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

from cellqtl.commands.plot import interaction_panels, panels
from cellqtl.commands.plot.content import Content
from cellqtl.commands.plot.words import describe_variant, genotype_names, shortened
from cellqtl.figures.chart import INK

WIDTH = 7.2
"""Two columns of a journal's page."""
_MARGIN = 0.1
_LOCUS, _EXPRESSION, _FOREST = (0.55, 3.5), (4.5, 1.35), (6.0, 1.08)
_GENOTYPES_ALONG, _EFFECT_ALONG = (0.55, 2.6), (4.5, 2.58)
"""Each column's left edge and width."""
_LINE, _LANE = 0.125, 0.165
_MOST_LANES, _GENE_SIZE, _GENE_LETTERS = 8, 5.5, 62
_NAME_LETTERS, _HEADING_LETTERS, _NOTE_LETTERS = 52, 112, 150
"""How many letters fit on a line."""
_SIZE, _DPI = 7, 300
_STYLE: dict[Any, Any] = {
    "font.size": _SIZE,
    "text.usetex": False,
    "axes.linewidth": 0.6,
    "axes.edgecolor": INK,
    "axes.grid": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}
_SAVING: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "cellqtl",
    "savefig.bbox": "standard",
}
_OPTIONS_OF_FORMAT: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 3}},
    # Without a date, the same figure has the same bytes.
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}


def compose(content: Content) -> Figure:
    with rc_context(_STYLE):
        return _Page(content).draw()


def rendered(figure: Figure, file_format: str) -> bytes:
    """The figure's file, with text that can be edited."""
    with rc_context(_STYLE | _SAVING), io.BytesIO() as file:
        figure.savefig(file, format=file_format, dpi=_DPI, **_OPTIONS_OF_FORMAT[file_format])
        return file.getvalue()


def notes(content: Content) -> list[str]:
    """How to read the figure."""
    lines = [content.forest.note.replace("`", "")]
    if content.expression is not None:
        lines.append("Expression is each donor's mean after covariates and factors; boxes show the quartiles.")
        dosages = content.expression["dosage"]
        if (dosages.dropna() % 1).any():
            lines.append("Dosages are rounded to the nearest genotype.")
        if dosages.isna().any():
            lines.append("Donors without a call at the variant are left out.")
    if content.interactions:
        lines.append(interaction_panels.NOTE)
    if content.subject.chromosome in ("X", "Y", "MT"):
        lines.append("A haploid allele, as on a male's X, counts as two copies.")
    if not content.subject.run.model.has_sound_nominal_p:
        lines.append("This model's p-values treat cells as independent, and are too small.")
    return [*lines, "r² is among all the study's donors."]


class _Page:
    """Draws from the top down. The figure's height is set last, so all is placed in inches from its top left."""

    def __init__(self, content: Content) -> None:
        self.content, self.figure = content, Figure((WIDTH, 1))
        self.y = _MARGIN
        self._second_line = 0.09 if "\n" in genotype_names(content.variant)[0] else 0
        self._to_figure = Affine2D()
        self._inches = self._to_figure + self.figure.transFigure
        self._boxes: dict[Axes, tuple[float, float, float, float]] = {}

    def draw(self) -> Figure:
        content = self.content
        self._heading()
        if (path := content.subject.settings.gwas) and content.gwas is not None:
            self._name(f"GWAS: {shortened(path.name, 90)}")
            self._locus(content.gwas, None, 0.9)
            self.y += 0.9
        self._cell_types()
        left_out = self._genes()
        self._interactions()
        self._write(" ".join(notes(content) + left_out), _NOTE_LETTERS, size=6, color=panels.FAINT)
        self._write(" ".join(content.gaps), _NOTE_LETTERS, size=6, color=INK)

        height = self.y + _MARGIN
        self.figure.set_size_inches(WIDTH, height)
        self._to_figure.scale(1 / WIDTH, -1 / height).translate(0, 1)
        for ax, (left, top, width, tall) in self._boxes.items():
            ax.set_position((left / WIDTH, 1 - (top + tall) / height, width / WIDTH, tall / height))
        return self.figure

    def _heading(self) -> None:
        content, subject = self.content, self.content.subject
        title = subject.name if subject.name == subject.gene_id else f"{subject.name} ({subject.gene_id})"
        self._write(title, 70, size=10, weight="bold")
        if subject.run.settings.shuffle_donors:
            self._write("Negative control: the donors' genotypes are shuffled.", _HEADING_LETTERS, weight="bold")
        self._write(describe_variant(content.variant, subject.chromosome), _HEADING_LETTERS)
        self.figure.legend(
            handles=panels.locus_key(content, pd.concat([content.loci, content.gwas])),
            loc="upper left",
            bbox_to_anchor=(_MARGIN, self.y + 0.03),
            bbox_transform=self._inches,
            ncols=8,
            frameon=False,
            fontsize=6,
            borderpad=0,
            borderaxespad=0,
            handlelength=1,
            handletextpad=0.3,
            columnspacing=1.2,
        )
        self.y += 0.1

    def _cell_types(self) -> None:
        content, subject = self.content, self.content.subject
        height = 1.3 if len(subject.tested) <= 2 else 0.8 if len(subject.tested) <= 8 else 0.62
        places, top = {}, None
        for name in subject.cell_types:
            self._name(name)
            if name in subject.why_not_tested:
                why = f"The gene was not tested: {subject.why_not_tested[name]}."
                self._write(why, 80, left=_LOCUS[0], size=6, color=panels.FAINT)
                continue
            sets = content.credible_sets[content.credible_sets["cell_type"] == name]
            self._locus(content.loci[content.loci["cell_type"] == name], sets, height)
            ax = self._axes(_EXPRESSION, self.y, height)
            panels.draw_expression(ax, content, name)
            ax.set_ylabel(panels.EXPRESSION_LABEL.removeprefix("adjusted "), size=6, labelpad=1)
            top = top or self.y
            places[name] = self.y + height / 2
            self.y += height
            bottom = self.y
        assert top is not None  # some cell type tested the gene
        ax = self._axes(_FOREST, top, bottom - top)
        panels.draw_forest(ax, content, places, label_width=20)
        ax.set_ylim(bottom, top)
        ax.xaxis.label.set_fontsize(6.5)
        if len(places) > 8:  # the axis is far from the first rows
            ax.tick_params(top=True, labeltop=True)
            ax.spines["top"].set_visible(True)

    def _genes(self) -> list[str]:
        """Draw the track, and return any note on it."""
        lanes = panels.gene_lanes(self.content, letters_across=_GENE_LETTERS, most_lanes=_MOST_LANES)
        height = _LANE * (lanes["lane"].max() + 1.1)
        ax = self._axes(_LOCUS, self.y + 0.1, height)
        panels.draw_genes(ax, lanes, self.content, size=_GENE_SIZE)
        ax.set_xlabel(panels.position_label(self.content), parse_math=False)
        self.y += max(height + 0.52, 0.9)  # the forest's label beside it may take six lines
        n_left_out = len(self.content.genes) - len(lanes)
        return [f"The track has no room for {n_left_out:,} of the window's genes."] if n_left_out else []

    def _interactions(self) -> None:
        for interaction in self.content.interactions:
            self.y += 0.05
            self._write(interaction.title, 100, left=_LOCUS[0], weight="bold")
            left, right = (self._axes(column, self.y + 0.06, 1.1) for column in (_GENOTYPES_ALONG, _EFFECT_ALONG))
            interaction_panels.draw_genotypes(left, interaction)
            interaction_panels.draw_effect(right, interaction)
            self.y += 2.1 if left.get_xticklabels()[0].get_rotation() else 1.55

    def _locus(self, points: pd.DataFrame, credible_sets: pd.DataFrame | None, height: float) -> None:
        ax = self._axes(_LOCUS, self.y, height)
        panels.draw_locus(ax, points, self.content, credible_sets)
        # Each image in a PDF is cut from a canvas as large as the page. Under all the axes, they share one.
        ax.patch.set_visible(False)
        for crowd in [line for line in ax.lines if line.get_rasterized()]:
            crowd.remove()
            self.figure.add_artist(crowd).set_zorder(-1)
        ax.set_ylabel(panels.HEIGHT_LABEL, size=6)
        ax.yaxis.set_label_coords(-0.075, 0.5)
        ax.tick_params(labelbottom=False)

    def _name(self, name: str) -> None:
        """A row's title. Beside it is room for the genotypes under the row above."""
        self.y += 0.14 + self._second_line
        self._write(name, _NAME_LETTERS, left=_LOCUS[0], weight="bold")
        self.y += 0.02

    def _write(self, text: str, letters: int, *, left: float = _MARGIN, size: float = _SIZE, **style: str) -> None:
        for line in textwrap.wrap(text, letters, break_on_hyphens=False):
            self.y += _LINE * size / _SIZE
            self.figure.text(left, self.y - 0.03, line, style, transform=self._inches, size=size, parse_math=False)

    def _axes(self, column: tuple[float, float], top: float, height: float) -> Axes:
        ax = self.figure.add_axes((0, 0, 1, 1))
        ax.tick_params(labelsize=6, length=2, width=0.6, pad=1.5)
        self._boxes[ax] = column[0], top, column[1], height
        return ax
