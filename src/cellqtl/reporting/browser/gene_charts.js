// The figures of a gene's page. `cellqtl plot` draws them in full, with every variant and donor.

import { contents } from "cellqtl/data.js";
import { make } from "cellqtl/dom.js";
import { withSaving } from "cellqtl/saving.js";

const [BLUE, ORANGE, GREY] = ["#3f83c8", "#d9731a", "#9aa5b1"];
const FONT_SIZE = 11;
const LETTER_WIDTH = 6.5;
const LINE_HEIGHT = 15;
const FIRST_CHARACTER = "#".codePointAt(0);

const shortAllele = (allele) => (allele.length > 8 ? `${allele.slice(0, 4)}…(${allele.length})` : allele);

/** For 0, 1 and 2 copies of the effect allele. */
function genotypeNames(effectAllele, otherAllele) {
  const [effect, other] = [effectAllele, otherAllele].map(shortAllele);
  return [`${other}/${other}`, `${other}/${effect}`, `${effect}/${effect}`];
}

/** The text in lines that fit this width, broken at spaces. */
function wrapped(text, width) {
  const letters = Math.floor(width / LETTER_WIDTH);
  return text.match(new RegExp(`\\S.{0,${letters - 1}}(?=\\s|$)|\\S{${letters}}`, "gu")) ?? [];
}

/** A chart under its title and a `legend` of labels and colours. They are in the SVG, so that a saved one has them. */
function figure(title, legend, { width, height, marks, ...options }) {
  const lines = wrapped(title, width - 10);
  const top = LINE_HEIGHT * (lines.length + 1) + 8;
  const style = { fontSize: `${FONT_SIZE}px`, fontFamily: "inherit", maxWidth: "none" };
  const svg = Plot.plot({ width, height: top + height, marginTop: top, marginBottom: 36, style, marks, ...options });
  svg.setAttribute("role", "img");
  svg.setAttribute("font-size", FONT_SIZE);
  svg.ariaLabel = title;
  const heading = d3.select(svg).append("g").attr("text-anchor", "start");
  const write = (text, x, line) =>
    heading
      .append("text")
      .text(text)
      .attr("x", x)
      .attr("y", LINE_HEIGHT * line - 2);
  for (const [number, line] of lines.entries()) write(line, 2, number + 1).attr("font-weight", 600);
  let x = 2;
  for (const [label, colour] of legend) {
    if (colour) write("●", x, lines.length + 1).attr("fill", colour);
    write(label, x + (colour ? 11 : 0), lines.length + 1);
    x += (colour ? 17 : 6) + 0.9 * LETTER_WIDTH * label.length;
  }
  return withSaving(make("figure", {}, svg));
}

const axisLabel = (label) => ({ label, labelAnchor: "center", labelArrow: "none" });

/** The points of a locus, which `gene_pages.py` stored as characters. */
function pointsOf({ steps, up, ld, first, last, top }) {
  const numbers = (text) => Array.from(text, (character) => character.codePointAt(0) - FIRST_CHARACTER);
  const [stepsAcross, stepsUp] = contents.locusSteps;
  const [heights, ldClasses] = [numbers(up), numbers(ld)];
  return Array.from(d3.cumsum(numbers(steps)), (across, point) => ({
    position: first + (across / stepsAcross) * (last - first),
    height: (heights[point] / stepsUp) * top,
    ldClass: ldClasses[point],
  }));
}

/** One cell type's p-values along the gene's window. `members` are the positions of its credible sets' variants. */
export function locus(plot, gene, members, window, width) {
  const points = d3.sort(pointsOf(plot), (point) => point.ldClass);
  const colours = [GREY, ...contents.ldColours];
  const ldLegend = contents.ldEdges.map((edge, number) => [`≥${edge}`, contents.ldColours[number]]);
  const legend = points.some((point) => point.ldClass) ? [["r² with ◆"], ...ldLegend] : [];
  const megabases = (pos) => pos / 1e6;
  const topMark = { x: megabases, frameAnchor: "top" };
  return figure(`${gene.name} in ${plot.cell_type}`, legend, {
    width,
    height: 175,
    x: { ...axisLabel(`Mb on chromosome ${plot.chrom.replace(/^chr/, "")}`), domain: window.map(megabases), inset: 6 },
    y: { ...axisLabel("−log10 p"), domain: [0, Math.max(1.15 * plot.top, 5)], ticks: 4 },
    color: { type: "identity" },
    marks: [
      Plot.ruleX([gene.tss], { x: megabases, strokeOpacity: 0.35, strokeDasharray: "3 3" }),
      Plot.text([gene.tss], { ...topMark, text: () => "TSS", dx: plot.pos > gene.tss ? -17 : 17 }),
      Plot.dot(points, {
        x: (point) => megabases(point.position),
        y: "height",
        r: 2.4,
        fill: (point) => colours[point.ldClass],
      }),
      Plot.dot([plot.pos], { ...topMark, symbol: "diamond2", r: 4, dy: 4, fill: "currentColor" }),
      Plot.ruleX(members, {
        x: megabases,
        y1: 0,
        y2: Math.max(plot.top, 4.4) / 11,
        stroke: "#b43fc4",
        strokeWidth: 1.5,
      }),
    ],
  });
}

/** The quartiles of one cell type's expression for each genotype. */
export function expression(plot, gene, width) {
  const names = genotypeNames(plot.effect_allele, plot.other_allele);
  const quartiles = plot.quartiles.split(" ").map(Number);
  const [boxes, hidden] = [[], []];
  for (const copies of [0, 1, 2]) {
    const [low, median, high] = quartiles.slice(3 * copies);
    (Number.isNaN(median) ? hidden : boxes).push({ copies, low, median, high });
  }
  const reach = Math.max(1.5, ...boxes.flatMap(({ low, high }) => [-low, high]));
  return figure(`${gene.name} and ${plot.variant_id} in ${plot.cell_type}`, [], {
    width,
    height: 175,
    x: {
      ...axisLabel("genotype"),
      type: "band",
      domain: [0, 1, 2],
      tickFormat: (copies) => names[copies],
      padding: 0.3,
    },
    y: { ...axisLabel("adjusted expression, SD"), domain: [-reach, reach], ticks: 4, inset: 4 },
    marks: [
      Plot.ruleY([0], { strokeOpacity: 0.15 }),
      Plot.barY(boxes, { x: "copies", y1: "low", y2: "high", fill: BLUE, fillOpacity: 0.5 }),
      Plot.tickY(boxes, { x: "copies", y: "median", strokeWidth: 2 }),
      Plot.text(hidden, { x: "copies", frameAnchor: "middle", text: () => "too few\ndonors", fillOpacity: 0.7 }),
    ],
  });
}

/** Each row's `effect`, with its 95% interval. The rows have one variant, and so one pair of alleles. */
export function forest(rows, gene, { effect, isCall, unit, call }, width) {
  const { variant_id, effect_allele, other_allele } = rows[0];
  const labelWidth = Math.min(width / 2, LETTER_WIDTH * d3.max(rows, (row) => row.cell_type.length) + 10);
  const labels = rows.map((row) => wrapped(row.cell_type, labelWidth));
  const rowHeight = 6 + 12 * d3.max(labels, (lines) => lines.length);
  const place = (_, number) => number;
  const colour = (row) => (isCall(row) ? ORANGE : GREY);
  const [low, high] = [-1.96, 1.96].map((z) => (row) => row[effect] + z * row.se);
  const alleles = `${shortAllele(effect_allele)} against ${shortAllele(other_allele)}`;
  const legend = [
    [call, ORANGE],
    ["no call", GREY],
  ];
  return figure(`${gene.name} and ${variant_id}: ${alleles}`, legend, {
    width,
    height: 40 + rowHeight * rows.length,
    marginLeft: labelWidth + 8,
    x: { ...axisLabel(unit), ticks: (width - labelWidth) / 70, inset: 8 },
    y: { type: "point", label: null, tickSize: 0, tickFormat: (number) => labels[number].join("\n") },
    color: { type: "identity" },
    marks: [
      Plot.ruleX([0], { strokeOpacity: 0.4 }),
      Plot.ruleY(rows, { y: place, x1: low, x2: high, stroke: colour, strokeWidth: 1.5 }),
      Plot.dot(rows, { y: place, x: effect, r: 4, fill: colour }),
    ],
  });
}

/** One interaction's rows of `interaction_effects.tsv`: each genotype's expression, and the effect with its interval. */
export function interaction(rows, gene, headings, width) {
  const { cell_type, variant_id, axis, baseline, effect_allele, other_allele } = rows[0];
  const place = axis === undefined ? "level" : "position";
  const isCrowded = place === "level" && LETTER_WIDTH * d3.sum(rows, (row) => row.level.length + 2) > width - 60;
  const levels = {
    ...axisLabel(`${headings.level} (baseline: ${baseline})`),
    type: "point",
    domain: rows.map((row) => row.level),
    tickRotate: isCrowded ? -35 : 0,
  };
  const marginBottom = isCrowded ? 79 : 39;
  const labelOffset = marginBottom - 6; // at the very edge, a name's underscores are cut off
  const shared = {
    width,
    height: isCrowded ? 215 : 175,
    marginLeft: 52,
    marginBottom,
    x: { ...(place === "level" ? levels : { ...axisLabel(axis), ticks: 5, inset: 8 }), labelOffset },
  };
  const title = `${gene.name} and ${variant_id} in ${cell_type}`;
  const colours = [BLUE, GREY, ORANGE];
  const legend = d3.zip(genotypeNames(effect_allele, other_allele), colours);
  const [low, high] = [-1.96, 1.96].map((z) => (row) => (row.beta === null ? null : row.beta + z * row.beta_se));
  return [
    figure(title, legend, {
      ...shared,
      y: { ...axisLabel(headings.expression_0.replace(", 0 copies", "")), ticks: 4, inset: 4 },
      marks: colours.map((stroke, copies) =>
        Plot.line(rows, { x: place, y: `expression_${copies}`, stroke, marker: "dot" }),
      ),
    }),
    figure(title, [[`${shortAllele(effect_allele)} against ${shortAllele(other_allele)}`]], {
      ...shared,
      y: { ...axisLabel(headings.beta), ticks: 4, inset: 4 },
      marks: [
        Plot.ruleY([0], { strokeOpacity: 0.4 }),
        Plot.ruleX(rows, { x: place, y1: low, y2: high }),
        Plot.line(rows, { x: place, y: "beta", marker: "dot" }),
      ],
    }),
  ];
}
