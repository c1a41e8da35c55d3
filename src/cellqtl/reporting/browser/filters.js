// The controls that choose a table's rows.

import { genes } from "cellqtl/data.js";
import { format, make } from "cellqtl/dom.js";

/** A test for whether a label has `text` at the start of a word. So "T cell" is not found in "mast cell". */
export function startsAWord(text) {
  const escaped = text.trim().replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const pattern = new RegExp(`(?:^|[^\\p{L}\\p{N}])${escaped.replace(/[\s_]+/g, "[\\s_]+")}`, "iu");
  return (label) => label !== null && pattern.test(label);
}

// A filter has an `element`, a `description` for the printed page, and `test(rows)`, which gives a test of a row's
// place. Both are empty while the filter is not in use.

function textFilter(columns) {
  const input = make("input", { type: "search", placeholder: "Find in this table", ariaLabel: "Find in this table" });
  const searched = columns.filter(({ kind, name }) => kind !== "number" && /_id$|cell_type$|sample|donor/.test(name));
  return {
    element: input,
    description: () => input.value.trim() && `with "${input.value.trim()}"`,
    test(rows) {
      const matches = startsAWord(input.value);
      const geneMatches = genes.gene_id.map((id, gene) => matches(id) || matches(genes.gene_name[gene]));
      const tests = searched.map(({ kind, name }) =>
        kind === "gene" ? (place) => geneMatches[rows[name][place]] : (place) => matches(rows[name][place]),
      );
      return (place) => tests.some((test) => test(place));
    },
  };
}

function choiceFilter({ name, heading, choices }) {
  const options = choices.map((choice) => make("option", {}, format(choice)));
  const menu = make("select", { ariaLabel: heading }, make("option", {}, "any"), ...options);
  const chosen = () => choices[menu.selectedIndex - 1];
  return {
    element: make("label", {}, `${heading} `, menu),
    description: () => menu.selectedIndex > 0 && `${heading}: ${format(chosen())}`,
    test(rows) {
      const choice = chosen();
      return (place) => rows[name][place] === choice;
    },
  };
}

function boundFilter({ name, heading }, words, holds) {
  const input = make("input", { type: "number", step: "any", placeholder: words, ariaLabel: `${heading} ${words}` });
  return {
    element: input,
    description: () => input.value !== "" && `${heading} ${words} ${input.value}`,
    test(rows) {
      const bound = Number(input.value);
      return (place) => rows[name][place] !== null && holds(rows[name][place], bound);
    },
  };
}

/** The filters for these columns, and the elements that show them. */
export function filtersOf(columns) {
  const shown = [textFilter(columns), ...columns.filter(({ choices }) => choices?.length > 1).map(choiceFilter)];
  const filters = [...shown];
  const bounds = make("div", { className: "bounds" });
  for (const column of columns.filter(({ kind }) => kind === "number")) {
    const least = boundFilter(column, "at least", (value, bound) => value >= bound);
    const most = boundFilter(column, "at most", (value, bound) => value <= bound);
    filters.push(least, most);
    bounds.append(make("div", {}, make("span", {}, column.heading), least.element, most.element));
  }
  const byNumber = make("details", {}, make("summary", {}, "Filter by number"), bounds);
  return { filters, elements: [...shown.map(({ element }) => element), byNumber] };
}
