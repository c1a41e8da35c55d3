// A table that can be filtered, sorted, paged through and downloaded.

import { allRows, genes, size } from "cellqtl/data.js";
import { count, counted, download, format, link, make, position } from "cellqtl/dom.js";
import { filtersOf } from "cellqtl/filters.js";

const ROWS_ON_A_PAGE_OF_PART = 40;
const collator = new Intl.Collator("en", { numeric: true });

/** All of a listing. Its first rows are at hand, and the others are unpacked when the reader first asks for more. */
export function wholeTable(listing) {
  const start = { rows: listing.firstRows, nRows: listing.nRows, order: listing.order };
  return table(listing, listing.columns, start, size(listing.firstRows), () => allRows(listing.name));
}

/** Some rows of a listing, such as one gene's. The column `without` is the same in them all, and is not shown. */
export function partTable(listing, rows, { without, order = null, pageSize = ROWS_ON_A_PAGE_OF_PART } = {}) {
  const columns = listing.columns.filter(({ name }) => name !== without);
  const sorted = d3.range(size(rows));
  if (order) sortPlaces(sorted, rows, order, listing.descending);
  return table(listing, columns, { rows, nRows: size(rows), order, sorted }, pageSize, async () => rows);
}

function table(listing, columns, start, pageSize, loadRows) {
  let { rows, order } = start;
  let descending = listing.descending;
  let shown = start.sorted ?? d3.range(size(rows));
  let nShown = start.nRows;
  let first = 0;
  let loading = null;

  const { filters, elements } = filtersOf(columns);
  const inUse = () => filters.filter((filter) => filter.description());
  const body = make("tbody");
  const status = make("output");
  const back = make("button", { onclick: () => turn(-pageSize) }, "Previous");
  const next = make("button", { onclick: () => turn(pageSize) }, "Next");
  const save = make("button", { onclick: () => saveShown() }, "Download");
  const heads = columns.map(({ name, heading, kind }) =>
    make("th", { className: kind, scope: "col" }, make("button", { onclick: () => sortBy(name) }, heading)),
  );

  async function refresh() {
    element.ariaBusy = "true";
    loading ??= loadRows();
    rows = await loading;
    const tests = inUse().map((filter) => filter.test(rows));
    shown = d3.range(size(rows)).filter((place) => tests.every((test) => test(place)));
    if (order) sortPlaces(shown, rows, order, descending);
    nShown = shown.length;
    first = 0;
    draw();
    element.ariaBusy = null;
  }

  const unpacked = () => (size(rows) < start.nRows ? refresh() : null);

  async function turn(step) {
    await unpacked();
    if (first + step >= 0 && first + step < nShown) first += step;
    draw();
  }

  function sortBy(name) {
    descending = name === order && !descending;
    order = name;
    refresh();
  }

  async function saveShown() {
    await unpacked();
    download(listing.name, "tsv", new Blob([asText(listing, rows, shown)], { type: "text/tab-separated-values" }));
  }

  function draw() {
    const line = (place) => make("tr", {}, ...columns.map((column) => cell(column, rows, place)));
    body.replaceChildren(...shown.slice(first, first + pageSize).map(line));
    const last = Math.min(first + pageSize, nShown);
    const isCut = nShown > pageSize;
    const range = isCut ? `Rows ${count(first + 1)} to ${count(last)} of ${count(nShown)}` : counted(nShown, "row");
    const conditions = inUse().map((filter) => filter.description());
    status.value = [nShown ? range : "No row", ...conditions].join("; ") + (isCut ? `. From ${listing.file}.` : ".");
    back.hidden = next.hidden = !isCut;
    back.disabled = first === 0;
    next.disabled = last === nShown;
    heads.forEach((head, number) => {
      head.ariaSort = columns[number].name === order ? (descending ? "descending" : "ascending") : null;
    });
  }

  const element = make(
    "div",
    { className: "listing" },
    make("div", { className: "controls", oninput: refresh, hidden: start.nRows <= 8 }, ...elements),
    make("div", { className: "scroll" }, make("table", {}, make("thead", {}, make("tr", {}, ...heads)), body)),
    make("div", { className: "pager" }, status, back, next, save),
  );
  draw();
  return element;
}

/** Sort in place, keeping the order of equal rows. Missing values come last. */
function sortPlaces(places, rows, name, descending) {
  let keys = name === "gene_id" ? rows[name].map((gene) => genes.gene_name[gene]) : rows[name];
  if (keys.some((key) => typeof key === "string")) {
    const labels = [...new Set(keys)].filter((key) => key !== null).sort(collator.compare);
    const rankOf = new Map(labels.map((label, rank) => [label, rank]));
    keys = keys.map((key) => rankOf.get(key) ?? null);
  }
  const numbers = Float64Array.from(keys, (key) => (key === null ? Number.MAX_VALUE : descending ? -key : +key));
  places.sort((one, other) => numbers[one] - numbers[other]);
}

function cell({ name, kind, whole }, rows, place) {
  const value = rows[name][place];
  const content = [];
  if (kind === "gene") {
    const [id, symbol] = [genes.gene_id[value], genes.gene_name[value]];
    content.push(link("gene", id, symbol), symbol === id ? "" : make("small", {}, id));
  } else if (kind === "variant" && value !== null) {
    content.push(link("variant", value), make("small", {}, position(rows.chrom[place], rows.pos[place])));
  } else {
    content.push(format(value, whole));
  }
  return make("td", { className: name.endsWith("allele") ? "allele" : kind }, ...content);
}

/** The rows at these places, as cellqtl writes tables: tab-separated, with `NA`, and safe to open in a spreadsheet. */
function asText(listing, rows, places) {
  const columns = new Map();
  for (const { name, kind } of listing.columns) {
    columns.set(name, kind === "gene" ? d3.permute(genes.gene_id, rows[name]) : rows[name]);
    if (kind === "gene") columns.set("gene_name", d3.permute(genes.gene_name, rows[name]));
    if (kind === "variant") columns.set("chrom", rows.chrom).set("pos", rows.pos);
  }
  const field = (value) => {
    if (typeof value === "boolean") return value ? "True" : "False";
    return typeof value === "string" ? value.replace(/^(?='*[=@]|'*[+-].)/s, "'") : (value ?? "NA");
  };
  const values = [...columns.values()];
  const lines = places.map((place) => values.map((column) => field(column[place])));
  return `${d3.tsvFormatRows([[...columns.keys()], ...lines])}\n`;
}
